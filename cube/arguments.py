"""Checks of single arguments, shared by everything that a user calls."""

import math
import numbers
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from streamcube.cube.errors import StreamCubeError, unknown


class _Kept:
    def __repr__(self) -> str:
        return "<kept>"


KEPT: Any = _Kept()
"""The default of an argument for which None means something else."""


def whole_number(name: str, given: Any, *, least: int | None = None) -> int:
    is_whole = (
        isinstance(given, numbers.Real) and math.isfinite(given) and given == math.floor(given)
    )
    if isinstance(given, bool) or not is_whole or (least is not None and given < least):
        bound = "" if least is None else f" of at least {least}"
        raise StreamCubeError(f"{name} must be a whole number{bound}, not {given!r}.")
    if abs(given) >= 2**31:
        raise StreamCubeError(f"{name} must be below 2**31, not {given!r}.")
    return int(given)


def number(name: str, given: Any) -> float:
    if isinstance(given, bool) or not isinstance(given, numbers.Real) or math.isnan(given):
        raise StreamCubeError(f"{name} must be a number, not {given!r}.")
    return float(given)


def one_of(name: str, given: Any, choices: Collection[str]) -> str:
    if not isinstance(given, str) or given not in choices:
        raise unknown(name, given, choices)
    return given


def is_list(given: object) -> bool:
    if getattr(given, "ndim", None) == 0:
        return False
    return isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping)


def listed(given: Any) -> list[Any]:
    """The items of a list, or the one item given in place of a list."""
    return list(given) if is_list(given) else [given]


def copied(given: Any) -> Any:
    """A copy that the caller cannot change later, and that can be read more than once."""
    if isinstance(given, dict):
        return {key: copied(item) for key, item in given.items()}
    return list(given) if is_list(given) and not isinstance(given, tuple) else given
