"""The name of one series or region, and the labels in it."""

import re
from collections.abc import Sequence


def name_of(labels: Sequence[str]) -> str:
    return "/".join(label.replace("/", "\\/") for label in labels) or "total"


def labels_of(name: str) -> list[str]:
    return [part.replace("\\/", "/") for part in re.split(r"(?<!\\)/", name)]
