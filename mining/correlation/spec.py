"""A search for correlated pairs, as data."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamcube.cube.arguments import number, one_of
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.specs import specification
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.views.spec import ViewSpec
from streamcube.mining.mined_view import check_minable
from streamcube.mining.options import LEAST_OVERLAP, PairOptions
from streamcube.mining.pair_checks import check_labels, check_threshold
from streamcube.mining.windows import cell_count

METHODS = ("pearson", "spearman", "cosine")
TESTS = ("fisher", "effective", "none")
BASES = ("auto", "pca", "haar", "dft", "raw")
DEFAULT_THRESHOLD = 0.9


@specification("correlations")
@dataclass(frozen=True)
class CorrelationSpec:
    view: ViewSpec
    options: PairOptions
    length: int | None = None
    """In cells, like `step`. None is the whole selection."""
    step: int | None = None
    threshold: float | None = DEFAULT_THRESHOLD
    """None only ranks, for `top`."""
    alpha: float = 0.05
    test: str = "fisher"
    fdr: bool = False
    basis: str = "auto"

    @classmethod
    def checked(
        cls,
        snapshot: Snapshot,
        view: ViewSpec,
        length: Any,
        *,
        step: Any,
        threshold: Any,
        alpha: Any,
        test: Any,
        fdr: Any,
        basis: Any,
        **options: Any,
    ) -> "CorrelationSpec":
        check_minable(view, "correlations")
        test = one_of("test", "none" if test is None else test, TESTS)
        least = 2 if test == "none" else LEAST_OVERLAP
        pairs = PairOptions.checked(methods=METHODS, least_overlap=least, **options)
        ticks = snapshot.schema.ticks
        if length is not None:
            length = cell_count("length", length, view, ticks, least=least)
            step = length if step is None else cell_count("step", step, view, ticks)
        if threshold is None and pairs.top is None:
            threshold = DEFAULT_THRESHOLD
        if not isinstance(fdr, bool | np.bool_):
            raise StreamCubeError(f"fdr must be True or False, not {fdr!r}. Its rate is alpha.")
        threshold = None if threshold is None else number("threshold", threshold)
        basis = one_of("basis", basis, BASES)
        spec = cls(
            view, pairs, length, step, threshold, number("alpha", alpha), test, bool(fdr), basis
        )
        spec._check_windows()
        spec._check_levels()
        spec._check_test()
        check_labels(snapshot, view, pairs)
        return spec

    @property
    def has_p_values(self) -> bool:
        return self.options.method != "cosine" and not self.view.has_error

    def __str__(self) -> str:
        arguments = [
            f"{name}={value!r}"
            for name in ("length", "step", "threshold", "alpha", "test", "fdr", "basis")
            if (value := getattr(self, name)) is not None
            and (name == "threshold" or value != getattr(CorrelationSpec, name))
        ]
        arguments += self.options.arguments(default_sign="positive")
        return f"{self.view}.correlations({', '.join(arguments)})"

    def _check_windows(self) -> None:
        if self.length is None:
            if self.step is not None:
                raise StreamCubeError("step needs a length: without one there is a single window.")
        elif (overlap := self.options.overlap_for(self.length)) > self.length:
            raise StreamCubeError(
                f"No pair can share min_overlap={overlap} cells in a window of length="
                f"{self.length}. Use a longer window or a smaller min_overlap."
            )

    def _check_levels(self) -> None:
        if not 0 < self.alpha <= 0.5:
            raise StreamCubeError(
                f"alpha must be above 0 and at most 0.5, such as 0.05, not {self.alpha!r}."
            )
        check_threshold(self.threshold)
        if self.threshold == 1 and self.test != "none":
            raise StreamCubeError(
                "No r is significantly above threshold=1. Lower it, or use test='none'."
            )

    def _check_test(self) -> None:
        if self.test != "none" and self.view.has_error:
            raise StreamCubeError(
                "An approximate view cannot be tested, since synopses invent correlation. "
                "Use accuracy='exact', or test='none' for plain r >= threshold."
            )
        if self.test != "none" and self.options.method == "cosine":
            raise StreamCubeError("method='cosine' has no significance test. Use test='none'.")
        if self.fdr and self.test == "none":
            raise StreamCubeError("fdr needs p-values. Use test='fisher' or test='effective'.")
        if self.fdr and self.threshold is None:
            raise StreamCubeError("top without a threshold only ranks. For fdr, give a threshold.")


@specification("correlation_groups")
@dataclass(frozen=True)
class GroupsSpec:
    pairs: CorrelationSpec

    def __str__(self) -> str:
        return f"{self.pairs}.groups()"


@specification("correlation_transitions")
@dataclass(frozen=True)
class TransitionsSpec:
    pairs: CorrelationSpec

    def __str__(self) -> str:
        return f"{self.pairs}.transitions()"
