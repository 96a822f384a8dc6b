"""Shares out one measure's matrix, for work that goes now by series and now by time.

Tasks leave their arrays in *parts*. A part's last axis is its own task's share, and its first is
whole, so a task that is cut the other way gathers a few consecutive rows of each part.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain, islice, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Generic, TypeVar

import numpy as np

from streamcube.cube.store.files import SCRATCH, Workspace
from streamcube.cube.store.scratch import SharedArray, scratch_space
from streamcube.cube.store.store import Session
from streamcube.cube.wording import counted
from streamcube.mining.mined_view import ViewStretch

T = TypeVar("T")
MOST_VALUES_ALONE = 1 << 22
"""A job of this size is one task, and its parts stay in memory."""
VALUES_PER_ROUND = 1 << 27
"""Plans cut a long history into jobs of about this size, which bounds the scratch files."""
LEAST_VALUES_PER_TASK, MOST_VALUES_PER_TASK = 5 << 19, 1 << 23
VALUES_PER_STRIP = 1 << 18
_TASKS_PER_STEP = 16
_SHARE_PER_STEP = 0.3


@dataclass(frozen=True)
class _InMemory:
    array: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def read(self) -> np.ndarray:
        return self.array


Part = SharedArray | _InMemory


@dataclass(frozen=True)
class Shelf:
    """Where a job's tasks leave their parts: in scratch files, or else in memory."""

    workspace: Workspace | None

    def put(self, array: np.ndarray) -> Part:
        if self.workspace is None:
            return _InMemory(np.ascontiguousarray(array))
        return SharedArray.write(self.workspace, array)

    def discard(self, parts: Iterable[Part]) -> None:
        for part in parts:
            if isinstance(part, SharedArray):
                part.remove()


def gather(parts: Sequence[Part], rows: slice) -> np.ndarray:
    """These rows of the parts, side by side. One file is open at a time."""
    if len(parts) == 1:
        return parts[0].read()[rows]
    columns = _columns(parts)
    whole = np.empty((rows.stop - rows.start, *parts[0].shape[1:-1], columns[-1].stop))
    for part, own in zip(parts, columns, strict=True):
        whole[..., own] = part.read()[rows]
    return whole


@dataclass(frozen=True, eq=False)
class Sheet:
    """A stretch in parts of (series, cells), padded with gaps to whole aligned blocks."""

    parts: list[Part]
    first: int
    """The position of cell 0."""
    series: int
    heard: np.ndarray
    """For each cell, whether any series has a value."""

    @property
    def cells(self) -> int:
        return len(self.heard)

    @property
    def columns(self) -> list[slice]:
        """The cells of each part."""
        return _columns(self.parts)


@dataclass(frozen=True)
class Crew:
    """Runs the steps of one job. How they are cut depends on the data alone."""

    shelf: Shelf
    values: int
    run: Callable[[list[Callable[[], Any]]], list[Any]]

    def map(self, step: Callable[..., T], *arguments: Iterable[Any]) -> list[T]:
        return self.run([partial(step, *own) for own in zip(*arguments, strict=True)])

    def cut(self, rows: int, width: int) -> list[slice]:
        """A task's worth each, of rows that hold `width` values."""
        return _evenly(rows, width, self._values_per_task)

    def load(self, stretch: ViewStretch, block: int = 1) -> Sheet:
        return self.load_all([stretch], block)[0]

    def load_all(self, stretches: list[ViewStretch], block: int = 1) -> list[Sheet]:
        """Files are cut by time, so each is decoded once here, however the next step is cut."""
        cuts = [self._pieces(stretch, block) for stretch in stretches]
        loaded = iter(self.run([partial(_load, self.shelf, *own) for cut in cuts for own in cut]))
        sheets = []
        for stretch, cut in zip(stretches, cuts, strict=True):
            parts, heard = zip(*islice(loaded, len(cut)), strict=True)
            first = cut[0][1].start
            sheets.append(Sheet(list(parts), first, stretch.shape[0], np.concatenate(heard)))
        return sheets

    @property
    def _values_per_task(self) -> int:
        return max(1, self.values // _tasks_per_step(self.values))

    def _pieces(self, stretch: ViewStretch, block: int) -> list[tuple[ViewStretch, range]]:
        """Each with its positions, among which the first and last have the padding."""
        pieces = [
            piece.within(piece.positions[cells])
            for piece in stretch.pieces(self._values_per_task)
            for cells in _evenly(len(piece.positions), stretch.shape[0], MOST_VALUES_PER_TASK)
        ]
        start, stop = stretch.positions.start, stretch.positions.stop
        inner = [piece.positions.start for piece in pieces[1:]]
        edges = [start - start % block, *inner, stop + -stop % block]
        return list(zip(pieces, map(range, edges, edges[1:]), strict=True))


def _load(shelf: Shelf, piece: ViewStretch, padded: range) -> tuple[Part, np.ndarray]:
    values, own = piece.read_by_pieces(), piece.positions
    if own != padded:
        margins = own.start - padded.start, padded.stop - own.stop
        values = np.pad(values, ((0, 0), margins), constant_values=np.nan)
    return shelf.put(values), ~np.isnan(values).all(axis=0)


@dataclass(frozen=True, eq=False)
class Job(Generic[T]):
    steps: Callable[[Crew], T]
    values: int
    """Its series times its cells."""
    speed: int = 2
    """How many values make a unit of work, by which an executor tells if a cluster pays."""

    @property
    def work(self) -> int:
        return self.values // self.speed

    @property
    def is_small(self) -> bool:
        return self.values <= MOST_VALUES_ALONE


def run_jobs(session: Session, jobs: list[list[Job[T]]], label: str) -> list[list[T]]:
    """Each measure's. Small ones run side by side, and then each large one has all the workers.

    If the cube's folder cannot be written, a large one is a single task too.
    """
    every = list(chain.from_iterable(jobs))
    lone = [job for job in every if job.is_small or not session.workspace.lease]
    left, size = (sum(job.values for job in own) for own in (every, lone))
    tasks, work = [partial(_run_alone, job) for job in lone], sum(job.work for job in lone)
    found = session.executor.run(tasks, label, work=work, share=size / max(left, 1))
    results, left = dict(zip(lone, found, strict=True)), left - size
    for job in every:
        if job not in results:
            results[job] = _run_shared(session, job, label, job.values / left)
            left -= job.values
    return [[results[job] for job in own] for own in jobs]


def describe(sizes: Iterable[int]) -> str:
    """For `explain`, given the values of each job."""
    tasks = [1 if size <= MOST_VALUES_ALONE else _tasks_per_step(size) for size in sizes]
    text = counted(sum(tasks), "task")
    return text if sum(tasks) == len(tasks) else f"about {text} in each step"


def _run_shared(session: Session, job: Job[T], label: str, share: float) -> T:
    def run(tasks: list[Callable[[], Any]]) -> list[Any]:
        quiet = [partial(_quietly, task) for task in tasks]
        return session.executor.run(quiet, label, work=job.work, share=share * _SHARE_PER_STEP)

    with scratch_space(session.workspace) as workspace:
        return _quietly(partial(job.steps, Crew(Shelf(workspace), job.values, run)))


def _run_alone(job: Job[T]) -> T:
    def run_with(shelf: Shelf) -> T:
        crew = Crew(shelf, job.values, lambda tasks: [task() for task in tasks])
        return _quietly(partial(job.steps, crew))

    if job.is_small:
        return run_with(Shelf(None))
    with TemporaryDirectory(prefix="streamcube-") as folder:
        Path(folder, SCRATCH).mkdir()
        return run_with(Shelf(Workspace(Path(folder), "part")))


def _quietly(task: Callable[[], T]) -> T:
    """Gaps and constants give NaN by design."""
    with np.errstate(all="ignore"):
        return task()


def cells_per_job(series: int, least: int) -> int:
    """Few series are cut by time alone, into jobs that need no scratch files."""
    is_narrow = series * least <= MOST_VALUES_ALONE
    return max(least, (MOST_VALUES_ALONE if is_narrow else VALUES_PER_ROUND) // series)


def strips(rows: int, width: int) -> list[slice]:
    """Within a task, as many rows at a time as stay in cache."""
    return _evenly(rows, width, VALUES_PER_STRIP)


def _tasks_per_step(values: int) -> int:
    """If they are few, a power of two, which leaves no worker idle in the usual clusters."""
    wanted = 1 << ((values - 1) // LEAST_VALUES_PER_TASK).bit_length()
    return max(min(wanted, _TASKS_PER_STEP), -(-values // MOST_VALUES_PER_TASK))


def _evenly(rows: int, width: int, values: int) -> list[slice]:
    count = max(1, min(rows, round(rows * width / values)))
    return [slice(rows * place // count, rows * (place + 1) // count) for place in range(count)]


def _columns(parts: Sequence[Part]) -> list[slice]:
    edges = accumulate((part.shape[-1] for part in parts), initial=0)
    return [slice(*ends) for ends in pairwise(edges)]
