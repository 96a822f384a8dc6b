"""Runs a job on one matrix of series by cells in steps, some cut by series and some by time.

The tasks of a step leave their arrays in scratch space, as *parts*. A part's last axis is its own
task's share, and its first is whole. So a task that is cut the other way can `gather` a few
consecutive rows of each part, and no values pass through the client.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain, islice, pairwise
from typing import Any, Generic, TypeVar

import numpy as np

from streamcube.cube.executor import Executor, InPlace
from streamcube.cube.store.files import Workspace
from streamcube.cube.store.scratch import SharedArray, scratch_space
from streamcube.cube.store.store import Session
from streamcube.cube.tasks import even_slices
from streamcube.cube.wording import counted
from streamcube.mining.mined_view import ViewStretch

T = TypeVar("T")
MOST_VALUES_ALONE = 1 << 22
"""A job of this size is one task, and its parts stay in memory."""
VALUES_PER_JOB = 1 << 27
"""Plans cut a long history into jobs of about this size, which bounds the scratch files."""
LEAST_VALUES_PER_TASK, MOST_VALUES_PER_TASK = 5 << 19, 1 << 23
VALUES_PER_STRIP = 1 << 18
_TASKS_PER_STEP = 16
_SHARE_PER_STEP = 0.3


@dataclass(frozen=True, eq=False)
class SharedMatrix:
    """A stretch of a view in parts of (series, cells), padded with gaps to whole aligned blocks."""

    parts: list[SharedArray]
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
class StepRunner:
    """Cuts the steps of one job into tasks, and runs them."""

    run: Callable[[list[Callable[[], Any]]], list[Any]]
    scratch: Workspace | None
    """Where tasks leave their parts. None keeps them in memory."""
    values: int

    def map(self, step: Callable[..., T], *arguments: Iterable[Any]) -> list[T]:
        """Like the built-in `map`, with a task for each call."""
        return self.run([partial(_quietly, step, *own) for own in zip(*arguments, strict=True)])

    def map_to_parts(
        self, step: Callable[..., np.ndarray], *arguments: Iterable[Any]
    ) -> list[SharedArray]:
        """Like `map`, but the arrays that the step returns stay in scratch space."""
        return self.map(partial(_to_part, self.scratch, step), *arguments)

    def cut(self, rows: int, width: int) -> list[slice]:
        """Cut rows of `width` values into a slice for each task."""
        return _slices(rows, width, self._values_per_task)

    def load(self, stretches: list[ViewStretch], block: int = 1) -> list[SharedMatrix]:
        """Read stretches in one step. It is cut by time, so that each file is decoded once."""
        cuts = [self._pieces(stretch, block) for stretch in stretches]
        loaded = iter(self.map(partial(_load, self.scratch), *zip(*chain(*cuts), strict=True)))
        matrices = []
        for stretch, cut in zip(stretches, cuts, strict=True):
            parts, heard = zip(*islice(loaded, len(cut)), strict=True)
            first = cut[0][1].start
            matrices.append(SharedMatrix(list(parts), first, stretch.shape[0], np.hstack(heard)))
        return matrices

    @property
    def _values_per_task(self) -> int:
        return max(1, self.values // _tasks_per_step(self.values))

    def _pieces(self, stretch: ViewStretch, block: int) -> list[tuple[ViewStretch, range]]:
        """Each task's piece with its positions, among which the first and last have the padding."""
        pieces = [
            piece.within(piece.positions[cells])
            for piece in stretch.pieces(self._values_per_task)
            for cells in _slices(len(piece.positions), stretch.shape[0], MOST_VALUES_PER_TASK)
        ]
        start, stop = stretch.positions.start, stretch.positions.stop
        inner = [piece.positions.start for piece in pieces[1:]]
        edges = [start - start % block, *inner, stop + -stop % block]
        return list(zip(pieces, map(range, edges, edges[1:]), strict=True))


@dataclass(frozen=True, eq=False)
class MatrixJob(Generic[T]):
    """A function that takes a `StepRunner`, and how much work it is."""

    steps: Callable[[StepRunner], T]
    values: int
    """Its series times its cells."""
    speed: float = 2
    """How many values make a unit of work, by which an executor tells if a cluster pays."""

    @property
    def work(self) -> int:
        return int(self.values // self.speed)


def run_jobs(session: Session, jobs: list[list[MatrixJob[T]]], label: str) -> list[list[T]]:
    """Run each measure's jobs: the small ones side by side, then each large one on all workers.

    If the cube's folder cannot be written, a large one is a single task too.
    """
    every, workspace = list(chain(*jobs)), session.workspace
    lone = [job for job in every if job.values <= MOST_VALUES_ALONE or not workspace.lease]
    left, size = (sum(job.values for job in own) for own in (every, lone))
    tasks, work = [partial(_run_alone, job, workspace) for job in lone], sum(j.work for j in lone)
    found = session.executor.run(tasks, label, work=work, share=size / max(left, 1))
    results, left = dict(zip(lone, found, strict=True)), left - size
    for job in every:
        if job not in results:
            results[job] = run_in_steps(session.executor, workspace, job, label, job.values / left)
            left -= job.values
    return [[results[job] for job in own] for own in jobs]


def run_in_steps(
    executor: Executor, workspace: Workspace | None, job: MatrixJob[T], label: str, share: float
) -> T:
    """Run one job through scratch files, which go when it ends; with no workspace, in memory."""
    run = partial(executor.run, label=label, work=job.work, share=share * _SHARE_PER_STEP)
    with scratch_space(workspace) if workspace else nullcontext() as scratch:
        return _quietly(job.steps, StepRunner(run, scratch, job.values))


def describe_tasks(sizes: Iterable[int]) -> str:
    """Say for `explain` how many tasks jobs of so many values take."""
    tasks = [1 if size <= MOST_VALUES_ALONE else _tasks_per_step(size) for size in sizes]
    text = counted(sum(tasks), "task")
    return text if sum(tasks) == len(tasks) else f"about {text} in each step"


def cells_per_job(series: int, least: int) -> int:
    """How long to make each job. Those of few series are short enough to need no scratch files."""
    is_narrow = series * least <= MOST_VALUES_ALONE
    return max(least, (MOST_VALUES_ALONE if is_narrow else VALUES_PER_JOB) // series)


def gather(parts: Sequence[SharedArray], rows: slice | np.ndarray) -> np.ndarray:
    """Read these rows of all the parts, side by side. One file is open at a time."""

    def read(part: SharedArray) -> np.ndarray:
        return part.read()[rows] if isinstance(rows, slice) else part.read().take(rows, axis=0)

    first = read(parts[0])
    if len(parts) == 1:
        return first
    columns = _columns(parts)
    whole = np.empty((*first.shape[:-1], columns[-1].stop))
    for part, own in zip(parts, columns, strict=True):
        whole[..., own] = read(part) if own.start else first
    return whole


def strips(rows: int, width: int) -> list[slice]:
    """Cut a task's rows into as many at a time as stay in the processor's cache."""
    return _slices(rows, width, VALUES_PER_STRIP)


def _run_alone(job: MatrixJob[T], workspace: Workspace) -> T:
    if job.values > MOST_VALUES_ALONE:
        return run_in_steps(InPlace(), workspace, job, "", 1)
    run = partial(InPlace().run, label="", work=0)
    return _quietly(job.steps, StepRunner(run, None, job.values))


def _quietly(step: Callable[..., T], *arguments: Any) -> T:
    with np.errstate(all="ignore"):  # gaps and constants give NaN by design
        return step(*arguments)


def _to_part(
    scratch: Workspace | None, step: Callable[..., np.ndarray], *arguments: Any
) -> SharedArray:
    return SharedArray.write(scratch, step(*arguments))


def _load(
    scratch: Workspace | None, piece: ViewStretch, padded: range
) -> tuple[SharedArray, np.ndarray]:
    values, own = piece.read(), piece.positions
    if own != padded:
        margins = own.start - padded.start, padded.stop - own.stop
        values = np.pad(values, ((0, 0), margins), constant_values=np.nan)
    return SharedArray.write(scratch, values), ~np.isnan(values).all(axis=0)


def _tasks_per_step(values: int) -> int:
    """A power of two if they are few, which leaves no worker idle in the usual clusters."""
    wanted = 1 << ((values - 1) // LEAST_VALUES_PER_TASK).bit_length()
    return max(min(wanted, _TASKS_PER_STEP), -(-values // MOST_VALUES_PER_TASK))


def _slices(rows: int, width: int, values: int) -> list[slice]:
    return even_slices(rows, round(rows * width / values))


def _columns(parts: Sequence[SharedArray]) -> list[slice]:
    edges = accumulate((part.shape[-1] for part in parts), initial=0)
    return [slice(*ends) for ends in pairwise(edges)]
