"""The name of one series or region, and the labels in it."""

import re
from collections.abc import Mapping, Sequence

_TAG = re.compile(r'[{,]((?:[^"\\]|\\.)+?)="((?:[^"\\]|\\.)*)"')
_TAGS = re.compile(r'\{(?:(?:[^"\\{]|\\.)+?="(?:[^"\\]|\\.)*"(?:,|(?=\})))*\}')


def name_of(labels: Sequence[str], tags: Mapping[str, str] | None = None) -> str:
    """Such as node/web1{cpu="0",mode="idle"}."""
    path = "/".join(label.replace("/", "\\/") for label in labels)
    if not tags:
        return path if labels else "total"
    pairs = (f'{_escaped(name)}="{_escaped(value)}"' for name, value in sorted(tags.items()))
    return f"{path}{{{','.join(pairs)}}}"


def labels_of(name: str) -> list[str]:
    """Those joined with "/", which leaves out any tags."""
    if found := _TAGS.search(name):
        name = name[: found.start()] + name[found.end() :]
    return [part.replace("\\/", "/") for part in re.split(r"(?<!\\)/", name)]


def tags_of(name: str) -> dict[str, str]:
    found = _TAGS.search(name)
    pairs = _TAG.findall(found[0]) if found else []
    return {_unescaped(tag): _unescaped(value) for tag, value in pairs}


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", lambda found: "\n" if found[1] == "n" else found[1], text)
