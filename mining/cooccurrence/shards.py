"""The index of a long log, built by many tasks in scratch files that every worker then maps.

A hash of its name gives each stream and each item a shard. There are four rounds:

1. Deal: each stretch of the log is read, and its events and names are grouped by shard.
2. Number: each shard's items get their codes.
3. Place: each shard's streams are laid out, and their sightings grouped by the item's shard.
4. Gather: each shard's sightings are sorted by item, and its loners ruled out.

A task holds one stretch or one shard, and tells the caller only counts and paths.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.events.plan import Piece, read_pieces
from streamcube.cube.executor import Executor
from streamcube.cube.plan import check_fits
from streamcube.cube.store.files import Workspace
from streamcube.cube.store.scratch import SharedArray
from streamcube.mining.cooccurrence.exchange import Parcels, Regions, ShardedNames, shards_of
from streamcube.mining.cooccurrence.index import BYTES_PER_EVENT, PLACE, Index, lay_out, offsets_of
from streamcube.mining.cooccurrence.loners import sociable
from streamcube.mining.cooccurrence.rules import Rules
from streamcube.reduction.compiling import entry

EVENTS_PER_SHARD = 1 << 20
SHORTER = "Select less time, or use by_period()."
_MOST_SHARDS = 256
_MOST_EVENTS = 2_000_000_000
"""Places are int32."""
_COLUMNS = ("time", "stream", "item", "item_shard")
"""Of a dealt event. Its stream and item are places among their shard's names."""


@dataclass(frozen=True)
class SharedIndex:
    arrays: list[SharedArray]
    events: int
    items: ShardedNames
    streams: ShardedNames
    sociable: list[SharedArray]
    sociable_events: int

    def open(self) -> tuple[Index, ShardedNames, ShardedNames]:
        """Between shards lie places and items that nothing refers to."""
        return Index(*(array.read() for array in self.arrays)), self.items, self.streams

    def firsts(self, part: int, parts: int) -> np.ndarray:
        return np.concatenate([items.read() for items in self.sociable])[part::parts]


class _Dealt(NamedTuple):
    parcels: Parcels
    events: int
    by_stream: np.ndarray
    """For each shard of streams, its events; or its names, if a selection has left more."""
    by_item: np.ndarray
    names: np.ndarray
    """Its names in each shard of items."""


@dataclass(frozen=True)
class _Build:
    """Where everything goes, once the log has been dealt."""

    workspace: Workspace
    rules: Rules
    dealt: list[Parcels]
    numbers: Regions
    """For each name of each stretch, its number within its shard."""
    slots: np.ndarray
    """(stretches, shards): where their names begin in `numbers`."""
    time: Regions
    stream: Regions
    item: Regions
    sightings: Regions

    @classmethod
    def of(cls, workspace: Workspace, rules: Rules, dealt: list[_Dealt]) -> "_Build":
        parcels, _, *counts = zip(*dealt, strict=True)
        by_stream, by_item, names = map(np.array, counts)
        by_stream, by_item = by_stream.sum(axis=0), by_item.sum(axis=0)
        _check_countable(int(by_stream.sum()))
        check_fits(int(max(by_stream.max(), by_item.max())), BYTES_PER_EVENT, SHORTER)
        numbers = Regions.create(workspace, names.sum(axis=0), np.int32)
        slots = numbers.starts + names.cumsum(axis=0) - names
        kinds = np.int64, np.int32, np.int32
        time, stream, item = (Regions.create(workspace, by_stream, kind) for kind in kinds)
        sightings = Regions.create(workspace, by_item, np.int32, 4)
        return cls(workspace, rules, list(parcels), numbers, slots, time, stream, item, sightings)

    def number(self, shard: int) -> tuple[Parcels, int]:
        coded = pa.concat_arrays([d.read(shard)["items"] for d in self.dealt]).dictionary_encode()
        self.numbers.write(shard, coded.indices.to_numpy())
        return Parcels.of_names(self.workspace, coded.dictionary), len(coded.dictionary)

    def place(self, width: int, shard: int) -> tuple[Parcels, Parcels]:
        """The codes of a shard's items begin at a multiple of `width`."""
        parts, numbers = [parcels.read(shard) for parcels in self.dealt], self.numbers.array.read()
        streams = pa.concat_arrays([part["streams"] for part in parts]).dictionary_encode()
        codes, columns = streams.indices.to_numpy(), []
        for part, slots in zip(parts, self.slots, strict=True):
            time, stream, item, home = (part[name].to_numpy() for name in _COLUMNS)
            item = numbers.take(slots.take(home) + item) + home * np.int32(width)
            columns.append((time, codes.take(stream), item, home))
            codes = codes[len(part["streams"]) :]
        *events, homes = map(np.concatenate, zip(*columns, strict=True))
        index = lay_out(events, self.rules.within, offsets_of(homes, len(self.slots.T)), width)
        start = np.int32(self.time.starts[shard])  # of its places, and of its streams' codes
        self.time.write(shard, index.time)
        self.stream.write(shard, index.stream + start)
        self.item.write(shard, index.item)
        sightings = np.add(index.sightings, start, out=index.sightings)
        sent = {"sightings": (4 * index.offsets, sightings.ravel())}
        names = Parcels.of_names(self.workspace, streams.dictionary)
        return Parcels.write(self.workspace, sent), names

    def gather(
        self, placed: list[Parcels], offsets: Regions, items: int, shard: int
    ) -> tuple[SharedArray, int]:
        """Returns the items that are no loners, and the number of their events."""
        given = np.concatenate([parcels.read(shard)["sightings"].to_numpy() for parcels in placed])
        given, first = given.reshape(-1, 4), int(offsets.starts[shard])
        time, stream, item = (part.array.read() for part in (self.time, self.stream, self.item))
        own = item.take(given[:, PLACE]) - np.int32(first)
        index = Index(time, stream, item, np.empty_like(given), offsets_of(own, items))
        _sort_rows(given, own, index.offsets.copy(), index.sightings)
        self.sightings.write(shard, index.sightings)
        offsets.write(shard, index.offsets + self.sightings.starts[shard])
        found = sociable(index, self.rules.min_streams, slice(None), first)
        events = int(np.diff(index.offsets)[found - first].sum())
        return SharedArray.write(self.workspace, found), events


def shared_index(
    executor: Executor, workspace: Workspace, pieces: list[Piece], rules: Rules
) -> SharedIndex:
    estimate = sum(piece.rows for piece in pieces)
    _check_countable(estimate)
    shards = range(min(_MOST_SHARDS, 2 * math.ceil(estimate / EVENTS_PER_SHARD / 2)))
    run = partial(executor.run, work=estimate, share=0.15)
    deal = partial(_deal, workspace, len(shards))
    dealt = run([partial(deal, stretch) for stretch in _stretches(pieces)], "Reading events")
    build = _Build.of(workspace, rules, dealt)

    numbered = run([partial(build.number, shard) for shard in shards], "Numbering items")
    most_items = max(count for _, count in numbered)
    offsets = Regions.create(workspace, np.full(len(shards), most_items), np.int64)
    width = int(offsets.starts[1])
    placed = run([partial(build.place, width, shard) for shard in shards], "Placing events")
    _remove(build.numbers.array, *build.dealt)

    gather = partial(build.gather, [sightings for sightings, _ in placed], offsets)
    tasks = [partial(gather, numbered[shard][1], shard) for shard in shards]
    gathered = run(tasks, "Screening items", share=0.6)
    _remove(*(sightings for sightings, _ in placed))

    arrays = (build.time, build.stream, build.item, build.sightings, offsets)
    return SharedIndex(
        [regions.array for regions in arrays],
        events=sum(stretch.events for stretch in dealt),
        items=ShardedNames([names for names, _ in numbered], offsets.starts),
        streams=ShardedNames([names for _, names in placed], build.time.starts),
        sociable=[items for items, _ in gathered],
        sociable_events=sum(events for _, events in gathered),
    )


def _check_countable(events: int) -> None:
    if events > _MOST_EVENTS:
        raise StreamCubeError(f"{events:,} events are too many to mine at once. {SHORTER}")


def _stretches(pieces: list[Piece]) -> Iterator[list[Piece]]:
    """Small pieces are read together."""
    stretch, rows = [], 0
    for piece in pieces:
        stretch.append(piece)
        if (rows := rows + piece.rows) >= EVENTS_PER_SHARD // 2 or piece is pieces[-1]:
            yield stretch
            stretch, rows = [], 0


def _deal(workspace: Workspace, shards: int, pieces: list[Piece]) -> _Dealt:
    events = read_pieces(pieces)
    streams, stream_shards, stream_places = _deal_names(events.streams, shards)
    items, item_shards, item_places = _deal_names(events.items, shards)
    homes = stream_shards.take(events.stream)
    rows, events = offsets_of(homes, shards), events[np.argsort(homes, kind="stable")]
    homes = item_shards.take(events.item)
    columns = events.time, stream_places.take(events.stream), item_places.take(events.item), homes
    arrays = {name: (rows, column) for name, column in zip(_COLUMNS, columns, strict=True)}
    parcels = Parcels.write(workspace, arrays | {"streams": streams, "items": items})
    by_stream = np.maximum(np.diff(rows), np.diff(streams[0]))
    by_item = np.bincount(homes, minlength=shards)
    return _Dealt(parcels, len(events), by_stream, by_item, np.diff(items[0]))


def _deal_names(
    names: pa.Array, shards: int
) -> tuple[tuple[np.ndarray, pa.Array], np.ndarray, np.ndarray]:
    """The names cut into shards, each one's shard, and its place there."""
    homes = shards_of(names, shards)
    order, offsets = np.argsort(homes, kind="stable"), offsets_of(homes, shards)
    places = np.empty(len(names), np.int32)
    places[order] = np.arange(len(names)) - np.repeat(offsets[:-1], np.diff(offsets))
    return (offsets, names.take(order)), homes, places


def _remove(*files: SharedArray | Parcels) -> None:
    for file in files:
        file.remove()


@entry
def _sort_rows(rows: np.ndarray, keys: np.ndarray, next_of_key: np.ndarray, to: np.ndarray) -> None:
    for row in range(len(rows)):
        at = next_of_key[keys[row]]
        next_of_key[keys[row]] += 1
        for column in range(4):
            to[at, column] = rows[row, column]
