"""Correlated pairs as a graph: its connected groups, and how it changes between windows."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from streamcube.cube.timeline.spans import Span
from streamcube.mining.correlation.pairs import Pairs
from streamcube.mining.correlation.plan import CorrelationSearch
from streamcube.reduction.arrays import run_starts

T = TypeVar("T")
Links = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Each link's window and its two series."""


class GroupsPlan(CorrelationSearch):
    """A row for each set of series that a window's pairs connect."""

    fields = (("members", pa.list_(pa.string())),)
    keys = ("members",)

    def run(self, spans: list[Span], sink: Callable[[pa.Table, Span], T]) -> list[T]:
        """Group the pairs. Workers reduce theirs to a link per series, so any number will do."""
        results = []
        for run in self._windows_in(spans):
            if forests := self._search([run], _forest, held=False):
                starts, leaders, members = _to_leaders(*map(np.hstack, zip(*forests, strict=True)))
                firsts, names = run_starts(starts, leaders), self._rows.names.take(members)
                groups = pa.ListArray.from_arrays(np.append(firsts, len(members)), names)
                results.append(
                    sink(self._rows.table(starts[firsts], groups), self._rows.span(starts))
                )
        return results

    def explain(self) -> str:
        return f"Connected groups of {super().explain()}"


class TransitionsPlan(CorrelationSearch):
    """A row for each pair that appeared or vanished since the window before."""

    fields = (("a", pa.string()), ("b", pa.string()), ("change", pa.string()), ("r", pa.float64()))
    windows_before = 1

    def run(self, spans: list[Span], sink: Callable[[pa.Table, Span], T]) -> list[T]:
        results = []
        for run in self._windows_in(spans):
            first = max(self.grid.starts.start, run.start - run.step)
            pairs = Pairs.concat(self._held_pairs([range(first, run.stop, run.step)]))
            changes, appeared = _changes(pairs, run)
            if len(changes):
                names = map(self._rows.names.take, (changes.a, changes.b))
                kinds = pa.array(["vanished", "appeared"]).take(appeared.astype(np.int8))
                rows = self._rows.table(changes.start, *names, kinds, changes.r)
                results.append(sink(rows, self._rows.span(changes.start)))
        return results

    def explain(self) -> str:
        return f"Links that appear and vanish in {super().explain()}"


def _changes(pairs: Pairs, run: range) -> tuple[Pairs, np.ndarray]:
    """Find the links that just one of two consecutive windows has, and which of them are new."""
    # The flag for drift has done its work, and now tells the two copies apart.
    own = replace(pairs, drifting=np.ones(len(pairs), bool))
    before = replace(pairs, start=pairs.start + run.step, drifting=~own.drifting)
    both = Pairs.concat([own, before]).ordered()
    firsts = run_starts(both.start, both.a, both.b)
    lone = both[firsts[np.diff(firsts, append=len(both)) == 1]]
    lone = lone[(lone.start >= run[0]) & (lone.start <= run[-1])]
    return lone, lone.drifting


def _forest(pairs: Pairs) -> Links:
    return _to_leaders(pairs.start, pairs.a, pairs.b)


def _to_leaders(starts: np.ndarray, a: np.ndarray, b: np.ndarray) -> Links:
    """Link every linked series to the first of its group, itself included, in order."""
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
