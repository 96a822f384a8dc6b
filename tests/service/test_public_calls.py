"""The report, the dashboard and the demo reach a cube only through the calls that users have."""

import ast
from pathlib import Path

SERVICE = Path(__file__).resolve().parents[2] / "service"
FILES = [
    *SERVICE.glob("*.py"),
    *(path for name in ("report", "dashboard", "demo") for path in (SERVICE / name).glob("*.py")),
]
INSIDES = {"store", "engine", "engine_of", "backends", "operations", "plan", "spec", "specs"}
ERRORS = "store.repeats"
"""`analyze` catches the error that is declared there."""


def test_they_use_no_private_name_and_import_no_store_plan_or_specification():
    assert len(FILES) > 20
    found = []
    for path in FILES:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Attribute):
                is_private = node.attr.startswith("_") and not node.attr.endswith("__")
                is_wrong = is_private and ast.unparse(node.value) not in ("self", "cls")
            elif isinstance(node, ast.ImportFrom):
                names = {*node.module.split("."), *(alias.name for alias in node.names)}
                is_wrong = bool(names & INSIDES and not node.module.endswith(ERRORS)) or any(
                    name.startswith("_") for name in names
                )
            else:
                continue
            found += [f"{path.name}: {ast.unparse(node)}"] * is_wrong
    assert found == []
