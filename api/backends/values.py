"""Python values as JSON and back. Those that JSON lacks are tagged, as in {"$": "date", ...}."""

import datetime
import math
import numbers
import re
from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
import pandas as pd

from streamcube.cube.arguments import is_list
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.patterns import Regex
from streamcube.cube.timeline.zones import parse_zone


@dataclass(frozen=True, repr=False)
class _Foreign:
    """Stands for a value that no call accepts, so that the refusal quotes it as it was given."""

    text: str

    def __repr__(self) -> str:
        return self.text


def encode(value: Any) -> Any:
    if isinstance(value, np.bool_ | np.str_ | np.ndarray) and value.ndim == 0:
        value = value.item()
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return _tagged("timedelta", str(pd.Timedelta(value)))
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value) if math.isfinite(value) else _tagged("float", str(float(value)))
    if isinstance(value, datetime.datetime | np.datetime64):
        stamp = pd.Timestamp(value)
        return _tagged("timestamp", stamp.isoformat(), getattr(stamp.tzinfo, "key", None))
    if isinstance(value, datetime.date):
        return _tagged("date", value.isoformat())
    if isinstance(value, re.Pattern):
        return _tagged("pattern", *astuple(Regex.of(value)))
    if isinstance(value, pd.Period):
        return _tagged("slice", encode(value.start_time), encode(value.end_time), None)
    if isinstance(value, pd.offsets.BaseOffset):
        return value.freqstr
    if isinstance(value, slice):
        start = value.start.start_time if isinstance(value.start, pd.Period) else value.start
        stop = value.stop.end_time if isinstance(value.stop, pd.Period) else value.stop
        return _tagged("slice", encode(start), encode(stop), encode(value.step))
    if isinstance(value, tuple):
        return _tagged("tuple", *map(encode, value))
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and key != "$" for key in value):
            return {key: encode(item) for key, item in value.items()}
        return _tagged("dict", *([encode(key), encode(item)] for key, item in value.items()))
    if is_list(value):
        return [encode(item) for item in value]
    return _tagged("foreign", repr(value))


def decode(value: Any) -> Any:
    try:
        return _decode(value)
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError, re.error) as error:
        raise StreamCubeError(f"The request holds a value that cannot be read: {error}") from None


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "$" in value:
        return _MAKERS[value["$"]](*_decode(value["of"]))
    return {key: _decode(item) for key, item in value.items()}


def _tagged(kind: str, *parts: Any) -> dict[str, Any]:
    return {"$": kind, "of": list(parts)}


def _timestamp(text: str, zone: str | None) -> pd.Timestamp:
    return pd.Timestamp(text).tz_convert(parse_zone(zone)) if zone else pd.Timestamp(text)


_MAKERS: dict[str, Callable[..., Any]] = {
    "timedelta": lambda text: pd.Timedelta(str(text)),
    "float": float,
    "timestamp": _timestamp,
    "date": datetime.date.fromisoformat,
    "pattern": lambda text, flags="": Regex.written(text, str(flags)),
    "slice": slice,
    "tuple": lambda *items: items,
    "dict": lambda *items: dict(items),
    "foreign": lambda text: _Foreign(str(text)),
}
