"""The limits that a search is given, and the ways in which it can end."""

from typing import NamedTuple

ALL, CLOSED, MAXIMAL = range(3)
FINISHED, TOO_MANY, TOO_LONG = range(3)
NEVER = -(2**62)


class Limits(NamedTuple):
    within: int
    period: int
    min_streams: int
    size: int
    """0 is any. Otherwise `keep` is ALL."""
    keep: int
    max_patterns: int
    max_steps: int
    """The most sets that may be visited for one first item."""
    since: int = NEVER
    """Only best spans that end from here on are reported."""
