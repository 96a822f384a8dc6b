"""A search for lagged correlation, as data."""

from dataclasses import dataclass

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.specs import specification
from streamcube.cube.views.spec import ViewSpec
from streamcube.mining.options import PairOptions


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
