"""Matches names that differ only in case, spaces and underscores."""

from collections.abc import Iterable, Sequence


def folded(name: str) -> str:
    """The same for names that differ only in case, spaces and underscores."""
    return "".join(name.casefold().replace("_", " ").split())


def respelled(names: Sequence[str], wanted: Iterable[str]) -> list[str]:
    """`names`, with each of `wanted` in place of the one that differs only in case or spaces."""
    wanted = list(wanted)
    result, exact = list(names), set(names)
    lacking = {folded(name): name for name in wanted if name not in exact and folded(name)}
    if lacking:
        taken = set(wanted)
        for position, name in enumerate(names):
            if name not in taken:
                uncommented = lacking.get(folded(name.lstrip("#")), name)
                result[position] = lacking.get(folded(name), uncommented)
    return result
