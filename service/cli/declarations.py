"""Reads the declarations of aggregates, transforms and miners from their source files.

Importing them would load NumPy, pandas and Numba, which `--help` must not wait for. Flags need
only what the text shows: each argument's name, type and help, and whether it has a default.
"""

import ast
import re
from collections.abc import Iterable, Set
from pathlib import Path
from typing import NamedTuple

_ROOT = Path(__file__).parents[2]
_FOLDERS = ["cube/views/aggregates", "cube/views/transforms", "mining/miners"]
DECLARATION_FILES = [file for each in _FOLDERS for file in sorted(_ROOT.glob(f"{each}/[!_]*.py"))]

Aliases = dict[str, ast.expr]
"""What a file assigns to its names, some of which stand for types."""


class Argument(NamedTuple):
    name: str
    types: set[str]
    """The members of its union, such as "int" and "timedelta"."""
    choices: list[str]
    """Those of a `Literal`."""
    default: str | None
    """As it is written. None if the argument is required."""
    help: str


class StepSource(NamedTuple):
    name: str
    arguments: list[Argument]
    description: str
    examples: list[str]
    command: str = ""
    on: Set[str] = frozenset()
    """The classes of specification that a miner is called on, as `gives` is that of its result."""
    gives: str = ""


class Declarations:
    def __init__(self, files: Iterable[Path]) -> None:
        self.aggregates: list[str] = []
        self.transforms: list[StepSource] = []
        self.miners: list[StepSource] = []
        for file in files:
            body = ast.parse(file.read_bytes()).body
            aliases = {ast.unparse(n.targets[0]): n.value for n in body if type(n) is ast.Assign}
            for node in body:
                self._read(node, aliases)

    def _read(self, node: ast.stmt, aliases: Aliases) -> None:
        match node:
            case ast.FunctionDef(decorator_list=[ast.Call(ast.Name("aggregate"), [name, *_])]):
                self.aggregates.append(ast.literal_eval(name))
            case ast.ClassDef(decorator_list=[ast.Call(ast.Name("transform"), [name]), *_]):
                self.transforms.append(_transform(ast.literal_eval(name), node, aliases))
            case ast.FunctionDef(decorator_list=[ast.Call(ast.Name("miner"), keywords=options)]):
                given = [ast.literal_eval(each.value) for each in options if each.arg == "command"]
                self.miners.append(_miner(given[0] if given else node.name, node, aliases))


def _transform(name: str, node: ast.ClassDef, aliases: Aliases) -> StepSource:
    fields = [
        (ast.unparse(each.target), each.annotation, each.value)
        for each in node.body
        if isinstance(each, ast.AnnAssign) and "ClassVar" not in ast.unparse(each.annotation)
    ]
    return _documented(name, node, fields, aliases)


def _miner(command: str, node: ast.FunctionDef, aliases: Aliases) -> StepSource:
    given = node.args
    defaults = [None] * (len(given.args) - len(given.defaults)) + given.defaults + given.kw_defaults
    fields = [
        (each.arg, each.annotation, default)
        for each, default in zip(given.args + given.kwonlyargs, defaults, strict=True)
    ]
    on, _ = _read_type(given.posonlyargs[1].annotation, aliases)
    (gives,), _ = _read_type(node.returns, aliases)
    declaration = _documented(node.name, node, fields, aliases)
    return declaration._replace(command=command.replace("_", "-"), on=on, gives=gives)


def _documented(
    name: str,
    node: ast.FunctionDef | ast.ClassDef,
    fields: Iterable[tuple[str, ast.expr | None, ast.expr | None]],
    aliases: Aliases,
) -> StepSource:
    """Join each field's name, annotation and default with its help, in Google's style."""
    text, _, examples = (ast.get_docstring(node) or "").partition("\nExamples:\n")
    description, _, listed = text.partition("\nArgs:\n")
    helps = dict(re.findall(r"^ {4}(\w+): (.*(?:\n {5,}.*)*)", listed, re.MULTILINE))
    arguments = [
        Argument(
            field,
            *_read_type(annotation, aliases),
            default=None if default is None else ast.unparse(default),
            help=" ".join(helps.get(field, "").split()),
        )
        for field, annotation, default in fields
    ]
    lines = [line.strip() for line in examples.splitlines()]
    return StepSource(name, arguments, description.strip(), lines)


def _read_type(annotation: ast.expr | None, aliases: Aliases) -> tuple[set[str], list[str]]:
    """The types of a union, and the choices of a `Literal` among them."""
    match annotation:
        case ast.BinOp(left, ast.BitOr(), right):
            (names, choices), others = _read_type(left, aliases), _read_type(right, aliases)
            return names | others[0], choices + others[1]
        case ast.Subscript(ast.Name("Literal"), ast.Tuple() as literals):
            return set(), list(ast.literal_eval(literals))
        case ast.Name(name) | ast.Subscript(ast.Name(name)):
            return _read_type(aliases[name], aliases) if name in aliases else ({name}, [])
    return set(), []
