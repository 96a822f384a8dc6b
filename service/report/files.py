"""Finds unused names for what is written."""

import itertools
import os
from collections.abc import Callable
from pathlib import Path


def is_empty_folder(path: Path) -> bool:
    return path.is_dir() and not any(path.iterdir())


def unused(path: Path, may_take: Callable[[Path], bool]) -> Path:
    """`path`, or else the first of name-2, name-3... that is free or may be taken."""
    others = (path.with_name(f"{path.stem}-{n}{path.suffix}") for n in itertools.count(2))
    return next(
        each
        for each in itertools.chain([path], others)
        if not os.path.lexists(each) or may_take(each)
    )
