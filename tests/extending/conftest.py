import os
import sys
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import pytest
from click.testing import CliRunner

from streamcube.cube import specs
from streamcube.cube.views.aggregates import AGGREGATES
from streamcube.cube.views.transforms import TRANSFORMS
from streamcube.mining.declaration import MINERS
from streamcube.queries import QUERY_CLASSES
from streamcube.readers.files.format import FORMATS
from streamcube.recipes import STEPS
from streamcube.service.cli import main
from streamcube.service.cli.declarations import DECLARATION_FILES
from streamcube.service.cli.query import add_query_commands
from streamcube.views import add_declared_steps

REGISTRIES = [AGGREGATES, TRANSFORMS, MINERS, FORMATS]


@pytest.fixture
def drop_in(monkeypatch):
    """Loads an example as a program would that found it in the product's folder, for one test."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), os.pathsep)  # for workers
    members = {kind: set(vars(kind)) for kind in QUERY_CLASSES.values()}
    tables = [specs._TYPES, specs._NAMES, QUERY_CLASSES, STEPS, *STEPS.values(), main.commands]
    with ExitStack() as undo:
        for registry in REGISTRIES:
            undo.enter_context(patch.object(registry, "_declared", dict(registry)))
        for table in tables:
            undo.enter_context(patch.dict(table))

        def load(name):
            example = import_module(f"extending.{name}")
            undo.callback(sys.modules.pop, example.__name__)
            add_declared_steps()
            add_query_commands(main, [*DECLARATION_FILES, Path(example.__file__)])
            return example

        yield load
    for kind, before in members.items():
        for name in set(vars(kind)) - before:
            delattr(kind, name)


@pytest.fixture
def command_line():
    """Runs a command, and gives what it printed."""

    def run(*words):
        result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run
