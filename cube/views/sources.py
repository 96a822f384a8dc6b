"""Where the states of a span of time come from: a cuboid, synopses or the readings."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.schema import Schema
from streamcube.cube.store.cache import DECODED, identity
from streamcube.cube.store.chunks import read_chunk, scan_runs
from streamcube.cube.store.files import DataFile, overlapping
from streamcube.cube.store.folder import Folder
from streamcube.cube.store.parts import read_part
from streamcube.cube.store.readings import Readings
from streamcube.cube.store.runs import Runs
from streamcube.cube.store.synopses import read_synopses
from streamcube.cube.store.trees import Leaves, Synopsis, tick_tables
from streamcube.cube.timeline.spans import Span, cut_at, hull, union
from streamcube.cube.timeline.windows import Windows
from streamcube.cube.views import approximation, cuboids
from streamcube.cube.views.aggregates import Accumulator
from streamcube.cube.views.aggregates.basic import Sum
from streamcube.cube.views.aggregation import Aggregation
from streamcube.cube.views.approximation import SynopsisBlock
from streamcube.cube.views.selection import Selection
from streamcube.cube.views.states import States, gather
from streamcube.cube.wording import counted


@dataclass(frozen=True)
class StateRequest:
    """What is asked of a source."""

    folder: Folder
    schema: Schema
    selection: Selection
    aggregation: Aggregation
    accumulators: tuple[Accumulator, ...]

    @property
    def is_mergeable(self) -> bool:
        return all(each.is_mergeable for each in self.accumulators)


@dataclass(frozen=True)
class StateSource(ABC):
    """Files that give the states of one measure in a span of time."""

    span: Span
    files: tuple[DataFile, ...]

    @abstractmethod
    def states(self, request: StateRequest) -> Iterator[States]:
        """Yield the states in time order, a file's worth at a time."""

    @abstractmethod
    def describe(self) -> str: ...

    def within(self, span: Span) -> "StateSource":
        span &= self.span
        return replace(self, span=span, files=tuple(overlapping(self.files, self._reach(span))))

    def split(self, rows: int = 0) -> list["StateSource"]:
        """Sources that can be read apart with no work done twice, of about `rows` or a file."""
        cuts, held = set(), 0
        for before, file in pairwise(self.files):
            if (held := held + before.rows) >= rows:
                cuts.add(self._cut_before(file))
                held %= max(1, rows)  # carried over, so that the last is no remnant
        return [self.within(span) for span in cut_at([self.span], cuts)]

    @property
    def rows(self) -> int:
        reach = self._reach(self.span)
        return sum(file.rows_in(reach) for file in self.files)

    @property
    def held_rows(self) -> int:
        """How many values it gives, of the `rows` that it reads."""
        return self.rows

    def speed(self, request: StateRequest) -> int:
        """About how many rows it sums into few states, in the time that one is usually handled."""
        return 1

    def occupied(self, request: StateRequest) -> Span:
        """From the first pane with a selected reading to the last."""
        parts = self.states(replace(request, accumulators=(Sum(),)))
        return hull(Span(int(part.time[0]), int(part.time[-1]) + 1) for part in parts if len(part))

    def _reach(self, span: Span) -> Span:
        """The times, in the files, that are read for a span."""
        return span

    def _cut_before(self, file: DataFile) -> int:
        return file.span.start


@dataclass(frozen=True)
class FromReadings(StateSource):
    unfiltered: bool
    """Whether every series and value is selected."""

    def readings(self, request: StateRequest) -> Iterator[Readings]:
        wanted = self._wanted(request)
        return (self._read(request, file, wanted) for file in self.files)

    def runs(self, request: StateRequest) -> Iterator[Runs]:
        """Yield the readings as runs, which may hold unselected ones too."""
        wanted = self._wanted(request)
        for file in self.files:
            yield from scan_runs(request.folder, file, self.span, wanted)

    def states(self, request: StateRequest) -> Iterator[States]:
        aggregation, accumulators = request.aggregation, request.accumulators
        if not request.is_mergeable:
            yield aggregation.states(Readings.concat(list(self.readings(request))), accumulators)
            return
        wanted, reads_runs = self._wanted(request), all(each.absorb_runs for each in accumulators)
        for file in self.files:
            if reads_runs and aggregation.suits_runs(span := self.span & file.span, file.rows):
                runs = scan_runs(request.folder, file, span, wanted)
                yield aggregation.states_of_runs(runs, span, request.selection.bounds, accumulators)
            else:
                yield aggregation.states(self._read(request, file, wanted), accumulators)

    def speed(self, request: StateRequest) -> int:
        return 8

    def occupied(self, request: StateRequest) -> Span:
        if self.unfiltered and all(self.span.covers(file.span) for file in self.files):
            return hull(file.span for file in self.files)
        return hull(part.span for part in self.readings(request) if len(part))

    def describe(self) -> str:
        return f"readings: about {self.rows:,} in {counted(len(self.files), 'chunk')}"

    def _wanted(self, request: StateRequest) -> np.ndarray | None:
        return None if self.unfiltered else request.aggregation.is_selected

    def _read(self, request: StateRequest, file: DataFile, wanted: np.ndarray | None) -> Readings:
        return request.selection.filtered(read_chunk(request.folder, file, self.span, wanted))


@dataclass(frozen=True)
class FromCuboid(StateSource):
    name: str
    windows: Windows
    group_of: np.ndarray
    seam: int

    def states(self, request: StateRequest) -> Iterator[States]:
        aggregation, approximate = request.aggregation, request.aggregation.approximate
        columns = (each.columns(approximate=approximate) for each in request.accumulators)
        names = dict.fromkeys(chain.from_iterable(columns))
        listed = ", ".join(f'"{name}"' for name in ("time", "series", *names))
        span = self._reach(self.span)
        for file in self.files:
            key = ("part", identity(request.folder, file), span & file.span, listed)
            read = partial(read_part, request.folder, file, span, listed)
            table = DECODED.value(key, read, pa.Table.get_total_buffer_size)
            group = self.group_of[table["series"].to_numpy()]
            if (group < 0).any():
                table, group = table.filter(group >= 0), group[group >= 0]
            data = {
                each: cuboids.from_table(table, each, aggregation.position, approximate=approximate)
                for each in request.accumulators
            }
            time = table["time"].to_numpy().view(np.int64)
            yield gather(aggregation.windows, time, group, States(time, group, data).merged)

    def describe(self) -> str:
        return f"cuboid {self.name!r} ({self.windows}): about {self.rows:,} states"

    def _reach(self, span: Span) -> Span:
        """Reach back to the start of a pane, under which even a part of it is stored."""
        if span.empty or span.start == self.seam:
            return span
        return Span(self.windows.pane_floor(span.start), span.stop)

    def _cut_before(self, file: DataFile) -> int:
        return self.windows.pane_floor(file.span.start)


@dataclass(frozen=True)
class FromTrees(StateSource):
    """Sums rebuilt from the top `k` coefficients. The span is made of whole ticks."""

    k: int

    @abstractmethod
    def synopses(
        self, folder: Folder, selection: Selection, *, baseline: bool
    ) -> Iterator[Synopsis]: ...

    @abstractmethod
    def _remembered(self, request: StateRequest) -> Iterator[SynopsisBlock]:
        """`_blocks`, from memory if an earlier query left them there."""

    def states(self, request: StateRequest) -> Iterator[States]:
        return approximation.states(request.aggregation, self._remembered(request), self.span)

    def _blocks(self, request: StateRequest) -> Iterator[SynopsisBlock]:
        baseline = request.schema.baseline
        for synopsis in self.synopses(request.folder, request.selection, baseline=baseline):
            yield SynopsisBlock.of(synopsis, self.k)


@dataclass(frozen=True)
class FromSynopses(FromTrees):
    def synopses(
        self, folder: Folder, selection: Selection, *, baseline: bool
    ) -> Iterator[Synopsis]:
        for file in self.files:
            yield from read_synopses(folder, file, self.span, self.k, baseline=baseline)

    def speed(self, request: StateRequest) -> int:
        """Quicker than readings: a tick costs a step for each group and coefficient."""
        aggregation = request.aggregation
        return min(64, max(1, len(aggregation.group_of) // (aggregation.width + self.k)))

    def describe(self) -> str:
        return f"stored synopses at k={self.k}: {counted(len(self.files), 'synopsis file')}"

    def _remembered(self, request: StateRequest) -> Iterator[SynopsisBlock]:
        for file in self.files:
            known, baseline = identity(request.folder, file), request.schema.baseline
            own = FromSynopses(self.span & file.span, (file,), self.k)
            key = ("synopses", known, own.span, self.k, baseline)
            yield from DECODED.items(key, partial(own._blocks, request), SynopsisBlock.size)


@dataclass(frozen=True)
class FromFreshTrees(FromTrees):
    """Trees built from readings: for unfinished blocks, filtered values, or a higher k."""

    schema: Schema
    leaves: Leaves

    def synopses(
        self, folder: Folder, selection: Selection, *, baseline: bool
    ) -> Iterator[Synopsis]:
        blocks = self._reach(self.span)
        chunks = (selection.filtered(read_chunk(folder, file, blocks)) for file in self.files)
        for table in tick_tables(self.schema, self.leaves, chunks):
            if table.times[0] < self.span.stop and table.times[-1] >= self.span.start:
                yield table.reduced(self.k, baseline=baseline)

    def describe(self) -> str:
        return f"trees at k={self.k}, built now from about {self.rows:,} readings"

    def _remembered(self, request: StateRequest) -> Iterator[SynopsisBlock]:
        files = tuple((identity(request.folder, file), file.span) for file in self.files)
        leaves = hashlib.sha256(b"".join(a.tobytes() for a in vars(self.leaves).values())).digest()
        key = ("trees", files, self.span, self.k, self.schema, leaves, request.selection.bounds)
        return DECODED.items(key, partial(self._blocks, request), SynopsisBlock.size)

    def _reach(self, span: Span) -> Span:
        return self.schema.blocks_over(span)

    def _cut_before(self, file: DataFile) -> int:
        return self.schema.block_floor(file.span.start)


@dataclass(frozen=True)
class Expired(StateSource):
    """A span that nothing is left to answer. Reading it raises."""

    message: str

    def states(self, request: StateRequest) -> Iterator[States]:
        raise StreamCubeError(self.message)

    def occupied(self, request: StateRequest) -> Span:
        return self.span

    def describe(self) -> str:
        return "nothing (expired)"


def sources_within(sources: list[StateSource], spans: list[Span]) -> list[StateSource]:
    """Cut sources down to some spans. Refuses, before any work, a part that has expired."""
    found = [s.within(span) for span in union(spans) for s in sources if s.span.overlaps(span)]
    for source in found:
        if isinstance(source, Expired):
            raise StreamCubeError(source.message)
    return found
