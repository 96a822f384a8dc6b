"""Correlated pairs as a graph: its connected groups, and how it changes between windows."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from streamcube.cube.description import Description
from streamcube.cube.plan import time_type
from streamcube.cube.store.snapshot import Table
from streamcube.cube.timeline.spans import Span, union
from streamcube.mining.correlation.pairs import Pairs
from streamcube.mining.correlation.plan import PairsPlan
from streamcube.reduction.arrays import run_starts

T = TypeVar("T")
Links = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Each link's window and its two series."""


class GroupsPlan(PairsPlan):
    @cached_property
    def columns(self) -> pa.Schema:
        times = [(name, time_type(self.session)) for name in ("start_time", "end_time")]
        return pa.schema([*times, ("members", pa.list_(pa.string()))])

    @cached_property
    def description(self) -> Description:
        return self.grid.describe(keys=("members",))

    def run(self, spans: list[Span], sink: Callable[[pa.Table, Span], T]) -> list[T]:
        """Workers reduce their pairs to a link per series, so any number of pairs will do."""
        results = []
        for run in self.windows_in(spans):
            if forests := self.search([run], _forest, held=False):
                starts, leaders, members = _to_leaders(*map(np.hstack, zip(*forests, strict=True)))
                firsts = run_starts(starts, leaders)
                offsets, names = np.append(firsts, len(members)), self.maker.names.take(members)
                columns = [
                    *self.maker.times(starts[firsts]),
                    pa.ListArray.from_arrays(offsets, names),
                ]
                results.append(
                    sink(pa.table(columns, schema=self.columns), self.maker.span(starts))
                )
        return results

    def explain(self) -> str:
        return f"Connected groups of {super().explain()}"


class TransitionsPlan(PairsPlan):
    @cached_property
    def columns(self) -> pa.Schema:
        times = [(name, time_type(self.session)) for name in ("start_time", "end_time")]
        text = [(name, pa.string()) for name in ("a", "b", "change")]
        return pa.schema([*times, *text, ("r", pa.float64())])

    @cached_property
    def description(self) -> Description:
        return self.grid.describe(keys=("a", "b"))

    def run(self, spans: list[Span], sink: Callable[[pa.Table, Span], T]) -> list[T]:
        results = []
        for run in self.windows_in(spans):
            first = max(self.grid.starts.start, run.start - run.step)
            pairs = Pairs.concat(self.held_pairs([range(first, run.stop, run.step)]))
            changes, appeared = _changes(pairs, run)
            if len(changes):
                columns = [
                    *self.maker.times(changes.start),
                    *(self.maker.names.take(ids) for ids in (changes.a, changes.b)),
                    pa.array(["vanished", "appeared"]).take(appeared.astype(np.int8)),
                    changes.r,
                ]
                table = pa.table(columns, schema=self.columns)
                results.append(sink(table, self.maker.span(changes.start)))
        return results

    def explain(self) -> str:
        return f"Links that appear and vanish in {super().explain()}"

    def stale(self, table: Table) -> list[Span]:
        """A window's rows depend on the one before it too."""
        spans = super().stale(table)
        if self.spec.length is None:
            return spans
        axis = self.view.plan.outlines[0].axis
        return union(axis.widen(span, 0, self.grid.step) for span in spans)

    def holds_from(self, time: int) -> int:
        return self.grid.holds_from(time, before=1)


def _changes(pairs: Pairs, run: range) -> tuple[Pairs, np.ndarray]:
    """Each link that just one of two consecutive windows has, under the later; and which has."""
    carried = replace(pairs, start=pairs.start + run.step, drifting=np.zeros(len(pairs), bool))
    # The flag for drift has done its work, and now tells the two copies apart.
    both = Pairs.concat([replace(pairs, drifting=np.ones(len(pairs), bool)), carried]).ordered()
    firsts = run_starts(both.start, both.a, both.b)
    lone = both[firsts[np.diff(firsts, append=len(both)) == 1]]
    lone = lone[(lone.start >= run[0]) & (lone.start <= run[-1])]
    return lone, lone.drifting


def _forest(pairs: Pairs) -> Links:
    return _to_leaders(pairs.start, pairs.a, pairs.b)


def _to_leaders(starts: np.ndarray, a: np.ndarray, b: np.ndarray) -> Links:
    """In order, a link to every linked series from the first of its group, itself included."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    first, width = starts.min(), int(max(a.max(), b.max())) + 1
    ends = ((starts - first) * width + np.stack([a, b])).ravel()
    codes, nodes = pd.factorize(ends, sort=True)
    graph = coo_array((np.ones(len(a), bool), codes.reshape(2, -1)), shape=(len(nodes),) * 2)
    groups = connected_components(graph, directed=False)[1]
    leaders = nodes[np.unique(groups, return_index=True)[1]][groups]
    order = np.argsort(leaders, kind="stable")
    return nodes[order] // width + first, leaders[order] % width, nodes[order] % width
