"""A progress bar on standard error, for work that lasts."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_QUIET_SECONDS = 0.5


@contextmanager
def progress(label: str = "Working") -> Iterator[Callable[[str, float], None]]:
    """Follows the jobs begun in this block, on a terminal. Print results only after it.

    Work that is no job tells the function that it yields its step, and the share that is done.
    """
    if not sys.stderr.isatty():
        yield lambda step, done: None
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    from streamcube.cluster.runner import watching

    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=Console(stderr=True, markup=False),
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task(label, total=None)

    def advance(step: str, done: float) -> None:
        # Rich stops the clock of a task that is complete, but another step may follow.
        bar.update(task, description=step, total=1, completed=min(done, 0.999))

    delay = threading.Timer(_QUIET_SECONDS, bar.start)
    try:
        delay.start()
        with watching(advance):
            yield advance
    finally:
        delay.cancel()
        delay.join()
        if bar.live.is_started:
            bar.stop()
