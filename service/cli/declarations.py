"""Reads the declarations of miners and transforms from their source files.

Importing them would load NumPy, pandas and Numba, which `--help` must not wait for. Flags need
only what the text shows: each argument's name, type and help, and whether it has a default.
"""

import ast
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

_ROOT = Path(__file__).parents[2]
DECLARATION_FILES = [
    *sorted(_ROOT.glob("cube/views/transforms/*.py")),
    *sorted(_ROOT.glob("mining/miners/*.py")),
]


class Argument(NamedTuple):
    name: str
    types: set[str]
    """The names in its annotation, such as "int" and "timedelta"."""
    choices: list[str]
    """Those of a `Literal`."""
    default: str | None
    """As it is written. None if the argument is required."""
    help: str


class Declaration(NamedTuple):
    name: str
    command: str | None
    """None for a transform."""
    on: set[str]
    """The classes of specification that it is called on, as `gives` is that of its result."""
    gives: str
    arguments: list[Argument]
    description: str
    examples: list[str]


def read_declarations(files: Iterable[Path]) -> Iterator[Declaration]:
    for file in files:
        body = ast.parse(file.read_bytes()).body
        aliases = {ast.unparse(n.targets[0]): n.value for n in body if isinstance(n, ast.Assign)}
        for node in body:
            match node:
                case ast.FunctionDef(decorator_list=[ast.Call(ast.Name("miner")) as call]):
                    yield _miner(node, call, aliases)
                case ast.ClassDef(decorator_list=[ast.Call(ast.Name("transform")) as call, *_]):
                    yield _transform(node, call, aliases)


def _miner(node: ast.FunctionDef, call: ast.Call, aliases: dict[str, ast.expr]) -> Declaration:
    given = node.args
    defaults = [None] * (len(given.args) - len(given.defaults)) + given.defaults + given.kw_defaults
    fields = [
        (each.arg, each.annotation, default)
        for each, default in zip(given.args + given.kwonlyargs, defaults, strict=True)
    ]
    named = (ast.literal_eval(each.value) for each in call.keywords if each.arg == "command")
    on, gives = _names(_parts(given.posonlyargs[1].annotation, aliases)), str(_text(node.returns))
    return Declaration(node.name, next(named, node.name), on, gives, *_help(node, fields, aliases))


def _transform(node: ast.ClassDef, call: ast.Call, aliases: dict[str, ast.expr]) -> Declaration:
    fields = [
        (ast.unparse(each.target), each.annotation, each.value)
        for each in node.body
        if isinstance(each, ast.AnnAssign) and "ClassVar" not in ast.unparse(each.annotation)
    ]
    name = ast.literal_eval(call.args[0])
    return Declaration(name, None, {"ViewSpec"}, "ViewSpec", *_help(node, fields, aliases))


def _help(
    node: ast.FunctionDef | ast.ClassDef,
    fields: Iterable[tuple[str, ast.expr | None, ast.expr | None]],
    aliases: dict[str, ast.expr],
) -> tuple[list[Argument], str, list[str]]:
    """The arguments, description and examples, from a docstring in Google's style."""
    text, _, examples = (ast.get_docstring(node) or "").partition("\nExamples:\n")
    description, _, listed = text.partition("\nArgs:\n")
    helps = dict(re.findall(r"^ {4}(\w+): (.*(?:\n {5,}.*)*)", listed, re.MULTILINE))
    arguments = []
    for name, annotation, default in fields:
        parts = list(_parts(annotation, aliases))
        constants = (part.value for part in parts if isinstance(part, ast.Constant))
        choices = [value for value in constants if isinstance(value, str)]
        meaning = " ".join(helps.get(name, "").split())
        arguments.append(Argument(name, _names(parts), choices, _text(default), meaning))
    return arguments, description.strip(), [line.strip() for line in examples.splitlines()]


def _parts(annotation: ast.expr | None, aliases: dict[str, ast.expr]) -> Iterator[ast.AST]:
    for part in ast.walk(annotation) if annotation else ():
        is_alias = isinstance(part, ast.Name) and part.id in aliases
        yield from ast.walk(aliases[ast.unparse(part)]) if is_alias else [part]


def _names(parts: Iterable[ast.AST]) -> set[str]:
    return {part.id for part in parts if isinstance(part, ast.Name)}


def _text(node: ast.expr | None) -> str | None:
    return node and ast.unparse(node)
