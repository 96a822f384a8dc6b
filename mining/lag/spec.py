"""A search for lagged correlation, as data."""

from dataclasses import dataclass
from typing import Any

from streamcube.cube.arguments import number, one_of
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.specs import specification
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.views.spec import ViewSpec
from streamcube.mining.mined_view import check_minable
from streamcube.mining.options import LEAST_OVERLAP, PairOptions
from streamcube.mining.pair_checks import check_labels, check_threshold
from streamcube.mining.windows import cell_count

SHAPES = ("lcs", "seglcs")


@specification("lag_correlations")
@dataclass(frozen=True)
class LagSpec:
    view: ViewSpec
    options: PairOptions
    max_lag: int
    """In cells, like `length`, `min_lag` and `step`."""
    threshold: float
    length: int | None = None
    """None is what `max_lag` leaves of the whole selection."""
    min_lag: int = 0
    step: int = 1
    shape: str | None = None
    by_window: bool = False

    @classmethod
    def checked(
        cls,
        snapshot: Snapshot,
        view: ViewSpec,
        length: Any,
        *,
        max_lag: Any,
        threshold: Any,
        min_lag: Any,
        step: Any,
        shape: Any,
        **options: Any,
    ) -> "LagSpec":
        check_minable(view, "lag_correlations")
        pairs, ticks = PairOptions.checked(**options), snapshot.schema.ticks
        if threshold is None and pairs.top is None:
            raise StreamCubeError(
                "lag_correlations() needs a threshold, such as threshold=0.8, or top= to rank."
            )
        if length is not None:
            length = cell_count("length", length, view, ticks, least=LEAST_OVERLAP)
        spec = cls(
            view,
            pairs,
            cell_count("max_lag", max_lag, view, ticks, least=0),
            0.0 if threshold is None else number("threshold", threshold),
            length,
            cell_count("min_lag", min_lag, view, ticks, least=0),
            cell_count("step", step, view, ticks),
            None if shape is None else one_of("shape", shape, SHAPES),
        )
        spec._check_numbers()
        check_labels(snapshot, view, pairs)
        return spec

    def check_overlap(self, width: int) -> None:
        if (self.options.min_overlap or 0) > (most := width - self.min_lag):
            raise StreamCubeError(
                f"No pair can share min_overlap={self.options.min_overlap} cells: windows overlap "
                f"by at most {most:,}. Use longer windows or a smaller min_overlap."
            )

    def __str__(self) -> str:
        arguments = [
            f"{name}={value!r}"
            for name in ("length", "max_lag", "threshold", "min_lag", "step", "shape")
            if (value := getattr(self, name)) != getattr(LagSpec, name, None)
        ]
        arguments += self.options.arguments(default_sign="both")
        return (
            f"{self.view}.lag_correlations({', '.join(arguments)})" + ".windows()" * self.by_window
        )

    def _check_numbers(self) -> None:
        check_threshold(self.threshold)
        if self.min_lag > self.max_lag:
            raise StreamCubeError(
                f"min_lag={self.min_lag} is above max_lag={self.max_lag} (in cells). "
                "Lower the one or raise the other."
            )
        if self.length is not None:
            self.check_overlap(self.length + self.max_lag)
        elif self.step != 1:
            raise StreamCubeError("step needs a length: without one there is a single window.")
