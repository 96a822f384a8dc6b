"""What has been released keeps working, and the reference lists all of it.

Each line of surface.txt is a call, command, route or result, and facts that must stay true of it.
Add to it what is released, and never take anything away.
"""

import inspect
import re
from pathlib import Path

import click
import pytest

import streamcube as sc
from streamcube.cube.plan import plan_of
from streamcube.service.cli import main
from streamcube.service.server.app import create_app
from streamcube.service.server.settings import Settings
from support import regular

HERE = Path(__file__).parent


def queries_of(cube):
    view, log = cube["value"], cube.events("log")
    pairs, sets = view.correlations(), log.cooccurrences(within="1s", period="1h", min_streams=2)
    return {
        "view": view,
        "listed": view.rollup(window=["1min"], accuracy=[1]),
        "coefficients": view.coefficients(1),
        "pairs": pairs,
        "groups": pairs.groups(),
        "transitions": pairs.transitions(),
        "lags": view.lag_correlations(max_lag=1, threshold=0.9),
        "anomalies": view.anomalies(),
        "changes": view.changes("2024-01-01 00:30"),
        "log": log,
        "sets": sets,
        "periods": sets.by_period(),
        **{name: cube.query(f"from {name}") for name in ("readings", "series", "alerts")},
    }


def calls(objects):
    yield from ((name, getattr(sc, name)) for name in sc.__all__ if name.islower())
    for kind in dict.fromkeys(map(type, objects)):
        members = inspect.getmembers(kind, inspect.isfunction)
        yield from ((f"{kind.__name__}.{name}", call) for name, call in members if name[0] != "_")


def arguments(call):
    """A new one that is required would break callers, so those that are make one fact."""
    given = [p for p in inspect.signature(call).parameters.values() if p.name != "self"]
    required = [p.name for p in given if p.default is p.empty and p.kind != p.VAR_KEYWORD]
    yield f"needs({','.join(required)})"
    for place, each in enumerate(given):
        prefix = {each.KEYWORD_ONLY: "", each.VAR_KEYWORD: "**"}.get(each.kind, f"{place}:")
        yield prefix + each.name + ("" if each.default is each.empty else f"={each.default!r}")


def commands(command, words):
    options = [each for each in command.params if isinstance(each, click.Option)]
    context = click.Context(command)
    places = [each.make_metavar(context) for each in command.params if each not in options]
    facts = [f"takes({','.join(places)})"]
    facts += [f"needs({','.join(each.opts[0] for each in options if each.required)})"]
    for each in options:
        flags, default = each.opts + each.secondary_opts, each.default
        choices = getattr(each.type, "choices", ())
        facts += [f"{flag}:{choice}" for flag in flags for choice in choices] or flags
        if default and isinstance(default, str | int | float):
            facts.append(f"{flags[0]}={default}")
    yield words, facts
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{words} {name}")


def python_surface(cube):
    queries, job = queries_of(cube), cube["value"].submit()
    job.result()
    yield "streamcube", sc.__all__
    yield "info", cube.info()
    yield "jobs", cube.jobs().columns
    yield "Job", [name for name in dir(job) if name[0] != "_"]
    yield "stats", job.stats
    yield "report", vars(cube.ingest(regular(1, 1)))
    for name, call in calls([cube, job, *queries.values()]):
        assert inspect.getdoc(call), f"{name} has no docstring"
        yield name, arguments(call)
    for name, query in queries.items():
        with cube._engine.reading(None) as session:
            columns = plan_of(query._spec, session).columns
        types = (re.sub(r"\W.*", "", str(column.type)) for column in columns)
        yield f"columns of {name}", map("{}:{}:{}".format, range(99), columns.names, types)


def other_surfaces(cube):
    yield from commands(main, "$ streamcube")
    yield from create_app(cube, Settings()).openapi()["paths"].items()


@pytest.fixture(scope="module")
def cube(tmp_path_factory):
    with sc.create(tmp_path_factory.mktemp("surface"), levels=["sensor"], unit="1min") as cube:
        cube.ingest(rows := regular(2, 40))
        cube.ingest_events("log", rows, stream="sensor", item="rack")
        yield cube


@pytest.fixture(scope="module")
def library(cube):
    return {name: set(facts) for name, facts in python_surface(cube)}


def test_all_that_was_released_is_still_there(cube, library):
    present = library | {name: set(facts) for name, facts in other_surfaces(cube)}
    released = (line.split(" | ") for line in (HERE / "surface.txt").read_text().splitlines())
    lost = {name: set(facts.split()) - present.get(name, set()) for name, facts in released}
    assert {name: facts for name, facts in lost.items() if facts} == {}


def test_the_reference_names_every_call_argument_and_column(library):
    code = re.findall(r"`([^`]+)`", (HERE.parent / "docs" / "reference.md").read_text())
    # The first words are this file's own, and the name of arguments that are only refused.
    named = {"sensor", "needs", "others", *re.findall(r"\w+", " ".join(code))}
    words = {name.partition(".")[2] for name in library if "." in name}
    words |= {re.search(r"[A-Za-z_]\w*", fact)[0] for facts in library.values() for fact in facts}
    assert words - named == set()
