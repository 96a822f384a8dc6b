"""Finds the files to read, the labels in their paths, and unused names for what is written."""

import itertools
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from streamcube.cube.batch import Tally
from streamcube.readers.files.paths import Found, expand
from streamcube.service.report.wording import shared_start

_SUFFIXES = re.compile(r"(?i)(\.[a-z][a-z0-9]{1,6})?(\.(gz|bz2|xz|zst|zip))?$")


def data_files(patterns: Sequence[str]) -> list[Found]:
    """As `ingest` finds them, but each once, and without the reports of earlier runs."""
    found = {(file.path.resolve(), file.members): file for file in expand(patterns, (), Tally())}
    files = [file for file in found.values() if file.path.suffix.lower() not in (".html", ".htm")]
    return files or list(found.values())


def stem(path: Path) -> str:
    return _SUFFIXES.sub("", path.name, count=1) or path.name


def path_parts(paths: Sequence[Path]) -> dict[str, list[str]]:
    """The folders' and files' names that differ between paths, from the outermost in."""
    whole = [Path(os.path.abspath(path)) for path in paths]
    root = os.path.commonpath([path.parent for path in whole])
    folders = [path.parent.relative_to(root).parts for path in whole]
    columns = [list(names) for names in itertools.zip_longest(*folders, fillvalue="top")]
    varied = [names for names in columns if len(set(names)) > 1]
    parts = {f"folder{depth + 1 if depth else ''}": names for depth, names in enumerate(varied)}
    stems = [stem(path) for path in whole]
    if len(set(zip(folders, stems, strict=True))) < len(paths):
        stems = [path.name for path in whole]
    return parts | ({"file": _distinguishing(stems)} if len(set(stems)) > 1 else {})


def _distinguishing(names: list[str]) -> list[str]:
    """Without the words that all share at either end, unless just numbers would be left."""
    words = [re.split(r"(?<=[._ -])|(?=[._ -])", name) for name in names]
    head = shared_start(words)
    tail = shared_start([own[head:][::-1] for own in words])
    short = ["".join(own[head : len(own) - tail]) for own in words]
    return short if all(re.search(r"[^\W\d_]", name) for name in short) else names


def title_of(paths: Sequence[Path]) -> str:
    """The file's name, or that of the folder that holds them all."""
    if len(paths) == 1:
        return stem(paths[0])
    return Path(os.path.commonpath([os.path.abspath(path) for path in paths])).name or "readings"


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
