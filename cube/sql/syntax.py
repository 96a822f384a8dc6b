"""What a SELECT names, by DuckDB's own parser, and whether a stranger may run it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

from streamcube.cube.database import connect
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.sql.confinement import LONGEST_TEXT
from streamcube.cube.timeline.durations import Duration

Node = dict[str, Any]

# A CTE can hold COPY or INSERT, so every kind of query and of source must be known.
_QUERIES = ("SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE")
_TABLE_FUNCTIONS = ("range", "generate_series", "unnest", "repeat", "json_each", "json_tree")
_BUCKET_FUNCTIONS = ("time_bucket", "date_trunc", "datetrunc")
_LISTINGS = ("tables", "__show_tables_expanded")
_OUTWARD_FUNCTIONS = (
    "current_setting|getenv|getvariable|write_log|sleep|json_serialize_|duckdb_|pragma_|secret"
)


def check_text(text: object, *, confined: bool = False) -> None:
    if confined and isinstance(text, str) and len(text) > LONGEST_TEXT:
        raise StreamCubeError(
            f"SQL sent to the service may have {LONGEST_TEXT:,} characters, and this has "
            f"{len(text):,}. Shorten it, or select many labels with a view's sel()."
        )
    if not isinstance(text, str) or re.search(r"[\0\ud800-\udfff]", text):
        raise StreamCubeError(f"A query is SQL as text, not {text!r}.")


def parse_select(text: str, caller: str) -> Node:
    with connect(threads=1) as connection:
        ((parsed,),) = connection.execute("select json_serialize_sql(?::text)", [text]).fetchall()
    try:
        tree = json.loads(parsed)
    except RecursionError:
        raise StreamCubeError("The query is nested too deeply. Simplify it.") from None
    if tree["error"] or len(tree["statements"]) != 1:
        problem = f": {tree['error_message'].rstrip('.')}" if tree["error"] else ""
        if "serialized" in problem:  # DuckDB's words for any other kind of statement
            problem = ". Give PIVOT its columns, as in `on rack in ('r1', 'r2')`"
            problem *= "pivot" in text.casefold()
        raise StreamCubeError(f"{caller} takes one SELECT, with fixed columns{problem}.")
    return tree


def tables_in(tree: Node) -> set[str]:
    """In lower case."""
    return {n["table_name"].casefold() for n in _nodes(tree) if n.get("type") == "BASE_TABLE"}


@lru_cache(maxsize=1024)
def columns_in(text: str) -> frozenset[str]:
    """The columns that a SELECT names, in lower case."""
    nodes = (n for n in _nodes(parse_select(text, "query()")) if n.get("type") == "COLUMN_REF")
    return frozenset(name.casefold() for node in nodes for name in node["column_names"])


@lru_cache(maxsize=1024)
def time_buckets(text: str) -> tuple[Duration, ...]:
    """The constant lengths to which a SELECT rounds times, shortest first."""
    steps = []
    for node in _nodes(parse_select(text, "query()")):
        if node.get("function_name", "").casefold() in _BUCKET_FUNCTIONS and _arguments(node):
            with suppress(StreamCubeError):  # a column or an expression
                steps.append(Duration.parse(_constant(_arguments(node)[0])))
    return tuple(sorted(steps, key=lambda step: step.nominal))


def _constant(node: Node) -> str:
    """A literal as text, or else "". The parser makes `interval 5 minute` a call of to_minutes."""
    if node["class"] == "CONSTANT":
        return str(node["literal"].get("text") if "literal" in node else node["value"].get("value"))
    if node["class"] == "CAST":
        return _constant(node["child"])
    name, arguments = node.get("function_name", ""), _arguments(node)
    if len(arguments) != 1 or not (amount := _constant(arguments[0])):
        return ""
    if name.startswith("to_"):
        return f"{amount} {name.removeprefix('to_')}"
    return amount if name == "trunc" else ""


def _arguments(call: Node) -> list[Node]:
    return call.get("children") or [each["expression"] for each in call.get("arguments", ())]


def lists_tables(tree: Node) -> bool:
    return any(
        (node.get("type") == "SHOW_REF" and not node.get("query"))
        or (node.get("type") == "BASE_TABLE" and "information_schema" in _path(node)[:-1])
        for node in _nodes(tree)
    )


def check_stays_inside(tree: Node) -> None:
    """Refuse whatever could reach past the cube's tables, to files, settings or the catalog."""
    for node in _nodes(tree):
        if (outside := _reach(node)) is not None:
            raise StreamCubeError(
                f"SQL sent to the service can only read the cube's tables, so {outside} is refused."
            )


def _reach(node: Node) -> str | None:
    kind, (views, functions) = str(node.get("type")), _built_in()
    if kind.endswith("_NODE") and kind not in _QUERIES:
        return kind.partition("_")[0]
    if kind == "TABLE_FUNCTION":
        name = node["function"].get("function_name", "").casefold()
        return None if name in _TABLE_FUNCTIONS else f"{name}()"
    if kind == "FUNCTION":
        return f"{name}()" if (name := node["function_name"].casefold()) in functions else None
    if kind == "SHOW_REF" and not node.get("query"):
        name = node["table_name"].strip('"').casefold()
        return None if name in _LISTINGS else f"SHOW {name}"
    if kind == "BASE_TABLE":
        *within, name = _path(node)
        if within == ["information_schema"] and name in ("tables", "columns"):
            return None
        if not set(within) <= {"main", "temp"} or name in views or set(name) & set("/\\"):
            return repr(".".join([*within, name]))
    return None


def _path(table: Node) -> list[str]:
    """DuckDB 1.5 gives the parts of a name one by one."""
    parts = [table.get("catalog_name"), table.get("schema_name"), table["table_name"]]
    return [p.casefold() for p in table.get("qualified_name", {}).get("path") or parts if p]


@cache
def _built_in() -> tuple[set[str], set[str]]:
    """DuckDB's own views, and the functions that look outward, also through a macro."""
    with connect(threads=1) as connection:
        views = connection.execute(
            "select view_name from duckdb_views() where schema_name <> 'information_schema'"
        ).fetchall()
        functions = connection.execute(
            "select function_name from duckdb_functions() where function_type in"
            " ('scalar', 'macro') and regexp_matches(concat(function_name, macro_definition), ?)",
            [_OUTWARD_FUNCTIONS],
        ).fetchall()
    return {name for (name,) in views}, {name for (name,) in functions}


def _nodes(tree: Node) -> Iterator[Node]:
    waiting: list[Any] = [tree]
    while waiting:
        node = waiting.pop()
        if isinstance(node, dict):
            yield node
            waiting += node.values()
        elif isinstance(node, list):
            waiting += node
