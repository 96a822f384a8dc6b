"""How large a cube and its results may be. Past a limit comes a refusal, before any work."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from streamcube.cube.errors import StreamCubeError

MOST_LEVELS = 32
MOST_SERIES = 10_000_000
MOST_MEASURES = 10_000
MOST_TAGS = 1000
"""Names of tags in one cube. Each is a column in SQL."""
LONGEST_LABEL = 4096
"""In characters; also for the names of measures, and the streams and items of events."""
MOST_CELLS = 10**10
"""Of one measure in a view."""
MOST_LAG_PAIRS = 10**10
"""Of series, each of which a search for lags must look at."""
MOST_CELLS_PER_READING = 100
LARGEST_SPARSE_BYTES = 1 << 29
"""A dense grid may exceed one of these two, but not both."""


class PastLimit(StreamCubeError):
    """Input that the cube cannot hold, however often it is sent."""


class TooSparse(StreamCubeError):
    """Trees would be built over far more cells than there are readings."""


def check_series(count: int) -> None:
    if count > MOST_SERIES:
        raise PastLimit(
            f"This would give the cube {count:,} series, and the limit is {MOST_SERIES:,}. "
            "Is a label different in every row, as an id or a time is? If so, leave it out; "
            "otherwise use several cubes."
        )


def check_tags(count: int) -> None:
    if count > MOST_TAGS:
        raise PastLimit(
            f"This would give the cube tags of {count:,} names, and the limit is {MOST_TAGS:,}. "
            "Does a name hold what should be its value?"
        )


def check_measures(names: Collection[str]) -> None:
    if len(names) > MOST_MEASURES:
        raise PastLimit(
            f"This would give the cube {len(names):,} measures, and the limit is "
            f"{MOST_MEASURES:,}. Does a name hold what should be a label? For a table, name the "
            "level of its columns with columns=, or choose some with measures=."
        )
    if len(longest := max(names, key=len, default="")) > LONGEST_LABEL:
        raise _too_long("The measure", longest)


def check_labels(labels: pa.Table) -> None:
    for name, column in zip(labels.column_names, labels.columns, strict=True):
        too_long = column.filter(pc.greater(pc.utf8_length(column), LONGEST_LABEL))
        if len(too_long):
            raise _too_long(f"The {name}", too_long[0].as_py())


def is_too_sparse(values: int, bytes_per_value: int, readings: int) -> bool:
    """Whether a dense grid of so many values would be both large and nearly empty."""
    is_large = values * bytes_per_value > LARGEST_SPARSE_BYTES
    return is_large and values > MOST_CELLS_PER_READING * readings


def _too_long(what: str, text: str) -> PastLimit:
    return PastLimit(
        f"{what} {text[:40]!r}... has {len(text):,} characters, and the limit is "
        f"{LONGEST_LABEL:,}. Shorten it, or look for a quote that is never closed."
    )
