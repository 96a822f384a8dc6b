"""Puts new names into SQL, at the places that DuckDB's parser finds. All else stays as written."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from streamcube.cube.sql.syntax import Node, constant, parse_select
from streamcube.cube.store.parts import identifier, literal

_COMPARISONS = {"COMPARE_EQUAL": False, "COMPARE_IN": False, "COMPARE_NOT_DISTINCT_FROM": False}
_COMPARISONS |= {"COMPARE_NOTEQUAL": True, "COMPARE_NOT_IN": True, "COMPARE_DISTINCT_FROM": True}
"""And whether each leaves out what it names."""


class Mention(NamedTuple):
    start: int
    stop: int
    """Both in bytes."""
    name: str
    is_column: bool
    """Otherwise it is a text in quotes."""
    compared_with: str | None = None
    """The column whose values it picks, in lower case."""
    is_left_out: bool = False


def mentions(select: str) -> list[Mention]:
    return sorted(set(_mentions(parse_select(select), select.encode())))


def rewritten(select: str, names: Mapping[Mention, str]) -> str:
    text = select.encode()
    for mention in sorted(names, reverse=True):
        quoted = (identifier if mention.is_column else literal)(names[mention])
        text = text[: mention.start] + quoted.encode() + text[mention.stop :]
    return text.decode()


def _mentions(tree: Node, text: bytes) -> Iterator[Mention]:
    waiting: list[tuple[Any, str | None, bool]] = [(tree, None, False)]
    while waiting:
        node, column, is_negated = waiting.pop()
        if isinstance(node, list):
            waiting += [(each, column, is_negated) for each in node]
        if not isinstance(node, dict):
            continue
        kind = node.get("type")
        if kind == "VALUE_CONSTANT":
            name = constant(node)
            for span in _written(text, node, literal(name)):
                yield Mention(*span, name, False, column, is_negated)
        elif kind == "COLUMN_REF" and len(node["column_names"]) == 1:
            (name,) = node["column_names"]
            for span in _written(text, node, identifier(name)) or _written(text, node, name):
                yield Mention(*span, name, True)
        column = None
        if isinstance(kind, str) and kind in _COMPARISONS:
            sides = node.get("children", [])[:1] or [node["left"], node["right"]]
            columns = [side["column_names"][-1] for side in sides if side["type"] == "COLUMN_REF"]
            column = columns[0].casefold() if columns else None
            is_negated ^= _COMPARISONS[kind]
        is_negated ^= kind == "OPERATOR_NOT"
        waiting += [(each, column, is_negated) for each in node.values()]


def _written(text: bytes, node: Node, spelling: str) -> list[tuple[int, int]]:
    """The node's place in the text, if it is spelled so there. The parser adds some of its own."""
    start, spelled = min(node.get("query_location", len(text)), len(text)), spelling.encode()
    return [(start, start + len(spelled))] if text.startswith(spelled, start) else []
