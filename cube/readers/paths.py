"""Expands globs, and patterns that name labels such as "logs/{room}.csv", into files."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

from streamcube.cube.errors import StreamCubeError

_PLACEHOLDER = r"\{[^{}/\\]+\}"
_TOKEN = re.compile(rf"({_PLACEHOLDER}|\*\*/|\*|\?)")
_WILDCARDS = {"**/": "(?:.*/)?", "*": "[^/]*", "?": "[^/]"}

LabelledPath = tuple[Path, dict[str, str]]


def expand(patterns: Sequence[str | os.PathLike[str]]) -> list[LabelledPath]:
    """The files in the order given, each pattern's in natural order, with their labels."""
    if not patterns:
        raise StreamCubeError("The list of paths is empty.")
    return [file for each in patterns for file in _files(os.path.expanduser(os.fspath(each)))]


def _files(pattern: str) -> list[LabelledPath]:
    if os.path.isfile(pattern):
        return [(Path(pattern), {})]
    if os.path.isdir(pattern):
        example = os.path.join(pattern, "*.csv")
        raise StreamCubeError(f"{pattern} is a folder. Name its files, as in {example!r}.")
    found = [] if re.search(_PLACEHOLDER, pattern) else _by_glob(pattern)
    # Brackets are a set of characters to glob, but may as well be part of a folder's name.
    found = found or _by_pattern(Path(pattern).as_posix())
    if not found:
        shown = pattern if len(pattern) < 300 else pattern[:300] + "..."
        raise StreamCubeError(f"No file matches {shown!r}. Check the path.")
    return sorted(found, key=lambda file: _natural(str(file[0])))


def _by_glob(pattern: str) -> list[LabelledPath]:
    return [(Path(name), {}) for name in glob.glob(pattern, recursive=True) if os.path.isfile(name)]


def _by_pattern(pattern: str) -> list[LabelledPath]:
    names: list[str] = []
    wildcard = expression = ""
    for position, token in enumerate(_TOKEN.split(pattern)):
        if position % 2 == 0:
            wildcard += glob.escape(token)
            expression += re.escape(token)
        elif token in _WILDCARDS:
            wildcard += token
            expression += _WILDCARDS[token]
        else:
            name = token[1:-1]
            wildcard += "?*"
            if name in names:
                expression += f"(?P=label{names.index(name)})"
            else:
                expression += f"(?P<label{len(names)}>[^/]+?)"
                names.append(name)
    matches = [(path, re.fullmatch(expression, path.as_posix())) for path, _ in _by_glob(wildcard)]
    return [
        (path, dict(zip(names, match.groups(), strict=True))) for path, match in matches if match
    ]


def _natural(name: str) -> tuple[list[int | str], str]:
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if position % 2 else part for position, part in enumerate(parts)], name
