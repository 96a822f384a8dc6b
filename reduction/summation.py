"""Compensated summation, for use in kernels."""

from streamcube.reduction.compiling import helper


@helper
def two_sum(total: float, lost: float, term: float) -> tuple[float, float]:
    """Knuth's two-sum: `lost` gathers the rounding errors, however many terms there are."""
    new = total + term
    added = new - total
    return new, lost + ((total - (new - added)) + (term - added))
