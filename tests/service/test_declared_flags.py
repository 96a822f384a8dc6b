"""How the arguments of a declaration become flags, in the cases that no built-in one has."""

import click
import pytest

from streamcube.service.cli.declarations import DECLARATION_FILES
from streamcube.service.cli.query import add_query_commands

SOURCE = '''
Side = Literal["up", "down"]

@miner()
def level_shifts(
    snapshot: Snapshot, view: ViewSpec, /, *, min: float, scaled: bool = True, side: Side = "up"
) -> ShiftSpec:
    """Find shifts.

    Args:
        min: The least size, once
            `scaled`.
    """

@miner()
def largest(snapshot: Snapshot, found: ShiftSpec | LagSpec, /, n: int, by: list[str] | None = None
) -> LargestSpec:
    """Keep the `n` largest."""
'''


@pytest.fixture
def commands(tmp_path):
    (file := tmp_path / "shifts.py").write_text(SOURCE)
    add_query_commands(group := click.Group(), [*DECLARATION_FILES, file])
    return group.commands


def test_arguments_get_typed_flags_that_clash_with_no_other(commands):
    line = "c --min 1 --level-shifts-min 2.5 --no-scaled --largest 3 --largest-by a,b"
    given = commands["level-shifts"].make_context("", line.split()).params
    own = [given[f"level_shifts__{name}"] for name in ("min", "scaled", "side")]
    assert own == [2.5, False, None]
    assert (given["min"], given["largest__n"], given["largest__by"]) == (1, 3, ["a", "b"])


def test_help_and_choices_come_from_the_declaration(commands):
    flags = {each.opts[0]: each for each in commands["level-shifts"].params}
    assert flags["--level-shifts-min"].required
    assert flags["--level-shifts-min"].help == "The least size, once --scaled."
    assert list(flags["--side"].type.choices) == ["up", "down"]
    assert flags["--largest"].help == "Keep the N largest."


def test_a_miner_of_several_results_is_a_flag_of_each(commands):
    having = [name for name, c in commands.items() if any("--largest" in p.opts for p in c.params)]
    assert having == ["lags", "level-shifts"]
