"""The compiled kernels that compute the difference tree and pick its top k.

They take four ticks at a time, one in each lane of a SIMD register, since a tree of any shape
is the same at every tick. The vector operations share this file with the kernels because Numba's
cache does not notice edits to other files. Indices in hot loops are unsigned, which spares
Numba's test for a negative one.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from streamcube.reduction.schedule import EXPORT, LEAF, ROW, TASK, TILE, TWINS, Schedule

LANES = 4
UNDERFLOW = 1e-290  # Covers whatever squares and products lose near the smallest float.
_MEAN, _PRESENT, _UNIT, _SQUARES = range(4)
_SAMPLE = 256  # Coefficients that a floor is estimated from.
_SMALL_TREE = 32  # Nodes too few to gain from a floor.
_SHORT_RUN = 24  # Insertion sort is the quickest up to here.
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)

_Rows = tuple[np.ndarray, ...]  # A tile of each lane's values, and of the baseline if any.

# Nothing here allocates, and counting references would cost time to run and to compile.
_kernel = njit(nogil=True, cache=True, error_model="numpy", _nrt=False)
_helper = njit(error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)


class _LanesType(types.Type):
    """A float64 per lane. Numba does not vectorise so short a loop unaided."""


_LANES_TYPE = _LanesType("streamcube_lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _operation(emit: Callable[..., Any], result: Any = _LANES_TYPE) -> Any:
    """A function for use in kernels, whose LLVM code is `emit(builder, *arguments)`."""

    def lower(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
        arguments = [
            context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Array)
            else value
            for kind, value in zip(
                signature.args[0], cgutils.unpack_tuple(builder, packed[0]), strict=True
            )
        ]
        emitted = emit(builder, *arguments)
        return context.get_dummy_value() if result is types.none else emitted

    def declare(_context: Any, *kinds: Any) -> Any:
        return result(types.StarArgTuple.from_types(kinds)), lower

    return intrinsic(declare)


def _emit_pack(builder: Any, *scalars: Any) -> Any:
    vector = _VECTOR(ir.Undefined)
    for lane, scalar in enumerate(scalars):
        vector = builder.insert_element(vector, scalar, ir.IntType(32)(lane))
    return vector


def _emit_row(builder: Any, data: Any, row: Any) -> Any:
    rows = builder.bitcast(data, _VECTOR.as_pointer())
    return builder.gep(rows, [builder.zext(row, ir.IntType(64))])


def _emit_call(name: str) -> Callable[..., Any]:
    def emit(builder: Any, x: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64")
        return builder.call(function, [x])

    return emit


def _emit_any(builder: Any, flags: Any) -> Any:
    bits = builder.bitcast(flags, ir.IntType(LANES))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


def _emit_flag_bits(builder: Any, flags: Any, run: Any) -> Any:
    """A run of 64 bytes, each 0 or 1, as the bits of a word."""
    runs = builder.bitcast(flags, ir.VectorType(ir.IntType(8), 64).as_pointer())
    bits = builder.trunc(
        builder.load(builder.gep(runs, [run]), align=1), ir.VectorType(ir.IntType(1), 64)
    )
    return builder.bitcast(bits, ir.IntType(64))


def _emit_neighbours(builder: Any, a: Any, b: Any, c: Any, d: Any, leaf: Any, which: Any) -> Any:
    """Element `leaf + which` of four rows. Reading two neighbours at once halves the loads."""

    def shuffle(x: Any, y: Any, picks: list[int]) -> Any:
        return builder.shuffle_vector(x, y, ir.VectorType(cgutils.int32_t, LANES)(picks))

    pair = ir.VectorType(ir.DoubleType(), 2).as_pointer()
    a, b, c, d = (
        builder.load(builder.bitcast(builder.gep(row, [leaf]), pair), align=8)
        for row in (a, b, c, d)
    )
    ac, bd = shuffle(a, c, [0, 1, 2, 3]), shuffle(b, d, [0, 1, 2, 3])
    return builder.select(which, shuffle(ac, bd, [1, 5, 3, 7]), shuffle(ac, bd, [0, 4, 2, 6]))


_neighbour = _operation(_emit_neighbours)
_pack = _operation(_emit_pack)
_spread = _operation(lambda b, scalar: _emit_pack(b, *[scalar] * LANES))
_load = _operation(lambda b, rows, row: b.load(_emit_row(b, rows, row), align=8))
_store = _operation(lambda b, rows, row, x: b.store(x, _emit_row(b, rows, row), 8), types.none)
_add = _operation(ir.IRBuilder.fadd)
_subtract = _operation(ir.IRBuilder.fsub)
_multiply = _operation(ir.IRBuilder.fmul)
_divide = _operation(ir.IRBuilder.fdiv)
_abs = _operation(_emit_call("fabs"))
_sqrt = _operation(_emit_call("sqrt"))
# A comparison with NaN is false: _larger(NaN, y) is y.
_larger = _operation(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))
_if_above = _operation(lambda b, x, y, yes, no: b.select(b.fcmp_ordered(">", x, y), yes, no))
_if_number = _operation(lambda b, x, yes, no: b.select(b.fcmp_ordered("ord", x, x), yes, no))
_flag_bits = _operation(_emit_flag_bits, types.int64)
_lowest_bit = _operation(lambda b, word: b.cttz(word, cgutils.true_bit), types.int64)
_any_above = _operation(lambda b, x, y: _emit_any(b, b.fcmp_ordered(">", x, y)), types.boolean)
_any_nan = _operation(lambda b, x: _emit_any(b, b.fcmp_unordered("uno", x, x)), types.boolean)


class Workspace(NamedTuple):
    """Scratch space for the transform. All but `flags` have a column per lane."""

    found: np.ndarray
    """Each task's coefficient times the square root of the number of series present."""
    means: np.ndarray
    sizes: np.ndarray
    """With gaps: the series present behind each mean."""
    totals: np.ndarray
    flags: np.ndarray
    """A byte per node, padded to whole runs of 64."""


def workspace(plan: Schedule) -> Workspace:
    nodes, rows = len(plan.left), 2 * TILE + 2 * len(plan.exports) - 1
    memory = np.empty((nodes + 2 * rows + 5) * LANES)
    aligned = memory[-memory.ctypes.data // 8 % LANES :][: len(memory) - LANES].reshape(-1, LANES)
    means, sizes, totals = aligned[:rows], aligned[rows : 2 * rows], aligned[-4:]
    found = aligned[2 * rows : -4]
    return Workspace(found, means, sizes, totals, np.zeros(nodes // 64 * 64 + 64, np.uint8))


@_helper
def _read(rows: _Rows, leaf: int) -> Any:
    a, b, c, d, baseline = rows
    x = _pack(a[leaf], b[leaf], c[leaf], d[leaf])
    return _subtract(x, _spread(baseline[leaf])) if len(baseline) else x


@_helper
def _read_with_gaps(work: Workspace, rows: _Rows) -> None:
    """Read a tile's leaves. A gap is a leaf of size 0 and value 0."""
    zero, one = _spread(0.0), _spread(1.0)
    for leaf in range(len(rows[0])):
        x = _read(rows, leaf)
        _store(work.sizes, leaf, _if_number(x, one, zero))
        _store(work.means, leaf, _if_number(x, x, zero))


@_helper
def _read_and_merge_twins(
    plan: Schedule, work: Workspace, rows: _Rows, tile: int, floor: float
) -> None:
    """Read a tile's leaves, and do the tasks of its twins without storing their leaves."""
    first, twins = plan.tiles[tile, TASK], plan.tiles[tile, TWINS]
    means = work.means
    for leaf in plan.singles[plan.tiles[tile, LEAF] :][: len(rows[0]) - 2 * twins]:
        _store(means, leaf, _read(rows, leaf))
    left, found, flags = plan.left[first:], work.found[first:], work.flags
    half, scale, floors = _spread(0.5), _spread(math.sqrt(0.5)), _spread(floor)
    node_of, (a, b, c, d, baseline) = plan.node_of[first:], rows
    for task in range(twins):
        leaf = np.uint64(left[task])
        x, y = _neighbour(a, b, c, d, leaf, False), _neighbour(a, b, c, d, leaf, True)
        if len(baseline):
            x = _subtract(x, _spread(baseline[leaf]))
            y = _subtract(y, _spread(baseline[leaf + np.uint64(1)]))
        difference = _subtract(x, y)
        coefficient = _multiply(scale, difference)
        _store(means, TILE + task, _add(y, _multiply(half, difference)))
        _store(found, task, coefficient)
        flags[node_of[task]] = _any_above(_abs(coefficient), floors)


@_helper
def _merge(plan: Schedule, work: Workspace, first: int, stop: int, row: int, floor: float) -> None:
    """Do a tile's tasks, and flag those whose |coefficient| exceeds `floor` in some lane."""
    left, right, node_of = plan.left[first:stop], plan.right[first:stop], plan.node_of[first:stop]
    share, scale = plan.share[first:stop], plan.scale[first:stop]
    means, found, flags = work.means, work.found, work.flags
    floors = _spread(floor)
    for task in range(len(left)):
        # Merging means through their difference keeps equal values exactly equal.
        right_mean = _load(means, right[task])
        difference = _subtract(_load(means, left[task]), right_mean)
        coefficient = _multiply(_spread(scale[task]), difference)
        _store(means, row + task, _add(right_mean, _multiply(_spread(share[task]), difference)))
        _store(found, first + task, coefficient)
        flags[node_of[task]] = _any_above(_abs(coefficient), floors)


@_helper
def _merge_with_gaps(
    plan: Schedule, work: Workspace, first: int, stop: int, row: int, floor: float
) -> None:
    """The same, with each lane weighed by the series that it has."""
    left, right, node_of = plan.left[first:stop], plan.right[first:stop], plan.node_of[first:stop]
    means, sizes, found, flags = work.means, work.sizes, work.found, work.flags
    zero, one, nan, floors = _spread(0.0), _spread(1.0), _spread(math.nan), _spread(floor)
    for task in range(len(left)):
        left_size, right_size = _load(sizes, left[task]), _load(sizes, right[task])
        size = _add(left_size, right_size)
        share = _divide(left_size, _larger(size, one))
        weight = _multiply(share, right_size)
        right_mean = _load(means, right[task])
        difference = _subtract(_load(means, left[task]), right_mean)
        coefficient = _if_above(weight, zero, _multiply(_sqrt(weight), difference), nan)
        _store(sizes, row + task, size)
        _store(means, row + task, _add(right_mean, _multiply(share, difference)))
        _store(found, first + task, coefficient)
        flags[node_of[task]] = _any_above(_abs(coefficient), floors)


@_helper
def _transform(
    plan: Schedule,
    work: Workspace,
    values: np.ndarray,
    tick: int,
    baseline: np.ndarray,
    floor: float,
) -> None:
    """Transform four ticks from `tick` on; past the end, the last is repeated.

    Unless the ticks before had gaps, try first the quick way, where a gap makes the mean NaN.
    """
    last = len(values) - 1
    a, b = values[tick], values[min(tick + 1, last)]
    c, d = values[min(tick + 2, last)], values[min(tick + 3, last)]
    tiles, means, sizes, totals = plan.tiles, work.means, work.sizes, work.totals
    zero, one, leaves = _spread(0.0), _spread(1.0), _spread(float(len(a)))
    gaps, root = tick > 0 and _any_above(leaves, _load(totals, _PRESENT)), len(means) - 1
    while True:
        for tile in range(len(tiles) - 1):
            span = slice(tiles[tile, LEAF], tiles[tile + 1, LEAF])
            rows = (a[span], b[span], c[span], d[span], baseline[span])
            first, stop, row = tiles[tile, TASK], tiles[tile + 1, TASK], tiles[tile, ROW]
            if gaps:
                _read_with_gaps(work, rows)
                _merge_with_gaps(plan, work, first, stop, row, floor)
            else:
                _read_and_merge_twins(plan, work, rows, tile, floor)
                twins = tiles[tile, TWINS]
                _merge(plan, work, first + twins, stop, row + twins, floor)
            for export in range(tiles[tile, EXPORT], tiles[tile + 1, EXPORT]):
                _store(means, 2 * TILE + export, _load(means, plan.exports[export]))
                _store(sizes, 2 * TILE + export, _load(sizes, plan.exports[export]))
        if gaps or not _any_nan(_load(means, root)):
            break
        gaps = True
    present = _load(sizes, root) if gaps else leaves
    _store(totals, _MEAN, _if_above(present, zero, _load(means, root), _spread(math.nan)))
    _store(totals, _PRESENT, present)
    _store(totals, _UNIT, _divide(one, _sqrt(_larger(present, one))))


@_kernel
def all_coefficients(
    plan: Schedule,
    work: Workspace,
    values: np.ndarray,
    baseline: np.ndarray,
    mean: np.ndarray,
    result: np.ndarray,
) -> None:
    """Fill `mean` (ticks,) and `result` (ticks, nodes)."""
    task_of, totals = plan.task_of, work.totals
    for tick in range(0, len(values), LANES):
        _transform(plan, work, values, tick, baseline, np.float64(math.inf))
        for lane in range(min(LANES, len(values) - tick)):
            mean[tick + lane], unit = totals[_MEAN, lane], totals[_UNIT, lane]
            for node in range(len(task_of)):
                result[tick + lane, node] = work.found[task_of[node], lane] * unit


class Ranking(NamedTuple):
    """Scratch space for ranking one tick's candidates."""

    keys: np.ndarray
    """The bits of each |coefficient|, which sort as the numbers do."""
    tasks: np.ndarray
    spare_keys: np.ndarray
    spare_tasks: np.ndarray
    tally: np.ndarray
    pending: np.ndarray
    shortlist: np.ndarray
    """The tasks of the candidates in any lane, in node order."""


def ranking(leaves: int) -> Ranking:
    keys, tasks = np.empty((2, leaves), np.int64), np.empty((3, leaves), np.uint32)
    tally = np.empty(2 * leaves + 1, np.uint32)
    pending = np.empty((leaves // _SHORT_RUN + 1, 2), np.int64)
    return Ranking(
        keys[0],
        tasks[0],
        keys[1],
        tasks[1],
        tally,
        pending,
        tasks[2],
    )


@_helper
def _list_flagged(plan: Schedule, flags: np.ndarray, rank: Ranking) -> int:
    """Shortlist the flagged tasks in node order, which settles ties; return their number."""
    shortlist, listed = rank.shortlist, 0
    for index in range(len(flags) // 64):
        word = _flag_bits(flags, index)
        while word:
            shortlist[np.uint64(listed)] = plan.task_of[np.uint64(64 * index + _lowest_bit(word))]
            word &= word - 1
            listed += 1
    return listed


@_helper
def _sampled_floor(found: np.ndarray, rank: Ranking, lane: int, want: int) -> float:
    """A floor that a few more than `want` of a lane's coefficients very probably exceed."""
    keys, stride = rank.keys, (len(found) // _SAMPLE) | 1
    count = np.int64(0)  # Not a literal, for which the sort would be compiled a second time.
    for task in range(stride // 2, len(found), stride):
        size = abs(found[task, lane])
        keys[count] = np.float64(size).view(np.int64)
        count += size > 0
    place = int(want / stride + 3 * math.sqrt(want / stride)) + 1
    if stride == 1 or place >= count:
        return 0.0
    _sort_leading(rank, count, place + 1)
    return 0.999 * np.int64(keys[place]).view(np.float64)  # Below any that tie with it.


@_helper
def _collect(work: Workspace, rank: Ranking, tasks: np.ndarray, lane: int, floor: float) -> int:
    """Gather those of `tasks` that exceed `floor` in one lane; return their number."""
    found, keys, chosen = work.found, rank.keys, rank.tasks
    column, count, unit = np.uint64(lane), np.uint64(0), work.totals[_UNIT, lane]
    for task in tasks:
        size = abs(found[task, column]) * unit
        keys[count], chosen[count] = np.float64(size).view(np.int64), task
        count += np.uint64(size > floor * unit)
    return int(np.int64(count))


@_helper
def _add_zeros(
    plan: Schedule, work: Workspace, rank: Ranking, lane: int, count: int, want: int
) -> int:
    """Zeros all tie, and can be most of the tree: take just the first that are needed."""
    for task in plan.task_of:
        if count >= want:
            break
        if work.found[task, lane] * work.totals[_UNIT, lane] == 0:
            rank.tasks[count] = task
            count += 1
    return count


@_helper
def _sort_leading(rank: Ranking, count: int, want: int) -> None:
    """Bring the `want` largest of `count` keys to the front, falling, with ties kept in order.

    A radix sort from the top bits down, which leaves alone the buckets that lie past `want`.
    """
    keys, tasks, spare_keys, spare_tasks, tally, pending, _ = rank
    pending[0, 0], pending[0, 1] = 0, count
    waiting, end = int(count > _SHORT_RUN), count
    while waiting:
        waiting -= 1
        low, high = pending[waiting, 0], pending[waiting, 1]
        run = range(np.uint64(low), np.uint64(high))
        least = most = keys[low]
        for item in run:
            spare_keys[item], spare_tasks[item] = keys[item], tasks[item]
            least, most = min(least, keys[item]), max(most, keys[item])
        if least == most:
            continue
        shift = max(math.frexp((most - least) / (2 * (high - low)))[1], 0)
        buckets = ((most - least) >> shift) + 1
        for bucket in range(buckets):
            tally[bucket] = 0
        for item in run:
            tally[np.uint64((most - keys[item]) >> shift)] += 1
        position = low
        for bucket in range(buckets):
            size, tally[bucket] = tally[bucket], position
            if position < want:
                if size > _SHORT_RUN:
                    pending[waiting, 0], pending[waiting, 1] = position, position + size
                    waiting += 1
                if position + size >= want:
                    end = position + size
            position += size
        for item in run:
            home = np.uint64((most - spare_keys[item]) >> shift)
            keys[tally[home]], tasks[tally[home]] = spare_keys[item], spare_tasks[item]
            tally[home] += 1
    one = np.uint64(1)
    for item in range(1, end):  # Only short runs are still out of order.
        place = np.uint64(item)
        key, task = keys[place], tasks[place]
        while place and keys[place - one] < key:
            keys[place], tasks[place] = keys[place - one], tasks[place - one]
            place -= one
        keys[place], tasks[place] = key, task


@_helper
def _rank_lane(
    plan: Schedule, work: Workspace, rank: Ranking, listed: int, lane: int, floor: float, want: int
) -> int:
    """Rank a lane's `want` largest coefficients; return their number, less only if it has fewer.

    The shortlist serves if enough of it, and not far too much, exceeds `floor`. Failing that
    comes a floor from a sample, and then none. So a floor affects nothing but speed.
    """
    count = _collect(work, rank, rank.shortlist[:listed], lane, floor)
    if (count < want and floor > 0) or count > 4 * want + _SAMPLE:
        floor = _sampled_floor(work.found, rank, lane, want)
        count = _collect(work, rank, plan.task_of, lane, floor)
    if count < want and floor > 0:
        count = _collect(work, rank, plan.task_of, lane, 0.0)
    _sort_leading(rank, count, want)
    return want if count >= want else _add_zeros(plan, work, rank, lane, count, want)


@_helper
def _square(found: np.ndarray, task: int) -> Any:
    x = _load(found, task)
    return _larger(_multiply(x, x), _spread(0.0))


@_helper
def _sum_squares(found: np.ndarray, totals: np.ndarray) -> None:
    """Each lane's sum of squares, four tasks at a time so that few additions wait for another."""
    total, whole = _spread(0.0), len(found) // 4
    for four in range(whole):
        first = _add(_square(found, 4 * four), _square(found, 4 * four + 1))
        second = _add(_square(found, 4 * four + 2), _square(found, 4 * four + 3))
        total = _add(total, _add(first, second))
    for task in range(4 * whole, len(found)):
        total = _add(total, _square(found, task))
    _store(totals, _SQUARES, total)


@_helper
def _reach(kept: np.ndarray, dropped_max: float, dropped_squares: float, depth: int) -> float:
    """Bound |value - mean| / sqrt(n) by the coefficients, which spares the sweep a maximum.

    It is a sum of a term per node above the leaf, each at most that node's |coefficient|, and
    its squares add up to those of the coefficients. Squares alone could overflow or vanish.
    """
    largest, squares = abs(kept[0]) if len(kept) else dropped_max, dropped_squares + UNDERFLOW
    for value in kept:
        squares += value * value
    return min(depth * largest, math.sqrt(squares))


@_kernel
def largest_coefficients(
    plan: Schedule,
    work: Workspace,
    rank: Ranking,
    values: np.ndarray,
    baseline: np.ndarray,
    kept: np.ndarray,
    kept_values: np.ndarray,
    summary: np.ndarray,
    depth: int,
) -> None:
    """Fill `kept` and `kept_values` (ticks, k), and `summary` (4, ticks) with each tick's mean,
    largest dropped coefficient, dropped squares and magnitude."""
    found, totals, k = work.found, work.totals, kept.shape[1]
    want = min(k + 1, len(found))
    margin = min(0.96, 1 - 0.4 / math.sqrt(k + 3))  # The k-th largest varies more for a small k.
    guess = math.inf
    for first in range(0, len(values), LANES):
        floor, guess = guess if len(found) > _SMALL_TREE else 0.0, math.inf
        _transform(plan, work, values, first, baseline, floor)
        listed = _list_flagged(plan, work.flags, rank)
        lanes = min(LANES, len(values) - first)
        for lane in range(lanes):
            count = _rank_lane(plan, work, rank, listed, lane, floor, want)
            tick, unit = first + lane, totals[_UNIT, lane]
            for place in range(min(k, count)):
                task = rank.tasks[place]
                kept[tick, place] = plan.node_of[task]
                kept_values[tick, place], found[task, lane] = found[task, lane] * unit, 0.0
            for place in range(count, k):
                kept[tick, place], kept_values[tick, place] = -1, 0.0
            dropped = abs(found[rank.tasks[k], lane]) if count > k else 0.0
            summary[1, tick] = dropped * unit
            guess = min(guess, margin * dropped)
        _sum_squares(found, totals)
        for lane in range(lanes):
            tick, mean, present = first + lane, totals[_MEAN, lane], totals[_PRESENT, lane]
            summary[0, tick], summary[2, tick] = mean, totals[_SQUARES, lane] / max(present, 1.0)
            reach = _reach(kept_values[tick], summary[1, tick], summary[2, tick], depth)
            summary[3, tick] = abs(mean) + math.sqrt(present) * reach if present else 0.0
