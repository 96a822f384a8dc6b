"""Names OpenTelemetry's metrics and attributes as Prometheus does, so that the two can be mixed."""

import base64
import json
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import xxhash

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.limits import LONGEST_LABEL
from streamcube.service.live.histograms import number_text

Pairs = list[tuple[str, str]]

_UNITS = {
    "d": "days",
    "h": "hours",
    "min": "minutes",
    "s": "seconds",
    "ms": "milliseconds",
    "us": "microseconds",
    "ns": "nanoseconds",
    "By": "bytes",
    "KiBy": "kibibytes",
    "MiBy": "mebibytes",
    "GiBy": "gibibytes",
    "TiBy": "tibibytes",
    "KBy": "kilobytes",
    "MBy": "megabytes",
    "GBy": "gigabytes",
    "TBy": "terabytes",
    "m": "meters",
    "V": "volts",
    "A": "amperes",
    "J": "joules",
    "W": "watts",
    "g": "grams",
    "Cel": "celsius",
    "Hz": "hertz",
    "%": "percent",
    "1": "",
}
_PER = {
    "s": "second",
    "m": "minute",
    "h": "hour",
    "d": "day",
    "w": "week",
    "mo": "month",
    "y": "year",
}
_TOO_OFTEN = "exported_" * 8
_WORD = re.compile(r"(?:[^\W_]|:)+")


def measure_name(name: str, unit: str, *, is_counter: bool, is_gauge: bool) -> str:
    """`http.server.duration` in `s` is `http_server_duration_seconds`. It may be empty."""
    if not (words := _WORD.findall(name)):
        return ""
    above, _, below = (part.strip() if "{" not in part else "" for part in unit.partition("/"))
    if (above := "_".join(_WORD.findall(_UNITS.get(above, above)))) and above not in words:
        words.append(above)
    if below := "_".join(_WORD.findall(_PER.get(below, below))):
        words.append(f"per_{below}")
    if last := "total" if is_counter else "ratio" if is_gauge and unit == "1" else "":
        words = [*(word for word in words if word != last), last]
    return "_" * words[0][0].isdigit() + "_".join(words)


def unit_name(unit: str) -> str:
    """`By/s` is `bytes/second`. What is only a remark, such as `{request}`, is no unit."""
    above, _, below = (part.strip() for part in re.sub(r"\{[^{}]*\}", "", unit).partition("/"))
    above = _UNITS.get(above, above)
    return f"{above or 1}/{_PER.get(below, below)}" if below else above


def target_labels(resource: Any) -> dict[str, str]:
    found = {each.key: _text(each.value) for each in resource.attributes}
    job = "/".join(filter(None, map(found.get, ("service.namespace", "service.name"))))
    labels = {"job": job, "instance": found.get("service.instance.id", "")}
    return {name: text for name, text in labels.items() if text}


def scope_pairs(scope: Any, schema_url: str) -> Pairs:
    own = [("name", scope.name), ("version", scope.version), ("schema_url", schema_url)]
    return [(f"otel_scope_{name}", text) for name, text in own + pairs(scope.attributes) if text]


def pairs(attributes: Iterable[Any]) -> Pairs:
    """In the order of their names as sent, since senders may shuffle them."""
    found = sorted([(each.key, _text(each.value)) for each in attributes])
    return [(_label_name(name), text) for name, text in found if text]


def merged(first: dict[str, str], others: Pairs, reserved: str) -> dict[str, str]:
    """A name that is taken gets a prefix, so that no label is lost and no two streams merge."""
    labels = dict(first)
    for name, text in others:
        while name in labels or name == reserved or name == "__name__":
            name = f"exported_{name}"
            if name.startswith(_TOO_OFTEN):
                raise StreamCubeError(f"The attribute {name[-100:]!r} is given too often.")
        labels[name] = text
    return labels


@lru_cache(maxsize=256)
def _label_name(name: str) -> str:
    return "key_" * (not name or name[0].isdigit()) + re.sub(r"\W", "_", name)


def _text(value: Any) -> str:
    text = value.string_value
    if not text and (plain := _plain(value)) is not None:
        is_bare = isinstance(plain, str)
        text = plain if is_bare else json.dumps(plain, separators=(",", ":"), ensure_ascii=False)
        text = number_text(plain) if isinstance(plain, float) else text
    if len(text) > LONGEST_LABEL:  # such as a command line, which should not cost all metrics
        return f"{text[:1000]}...{xxhash.xxh3_128_hexdigest(text.encode())}"
    return text


def _plain(value: Any) -> Any:
    match kind := value.WhichOneof("value"):
        case "array_value":
            return [_plain(each) for each in value.array_value.values]
        case "kvlist_value":
            entries = sorted(value.kvlist_value.values, key=lambda each: each.key)
            return {each.key: _plain(each.value) for each in entries}
        case "bytes_value":
            return base64.b64encode(value.bytes_value).decode()
    return kind and getattr(value, kind)
