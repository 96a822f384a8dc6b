"""The command line as a process: help, its manual, pipes, signals and terminals."""

import io
import re
import signal
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from streamcube.service.cli import main
from streamcube.service.cli.program import Program, progress

MANUAL = (Path(__file__).resolve().parents[2] / "docs" / "command-line.md").read_text("utf-8")
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
SHOW_HELP = """
import sys
before = set(sys.modules)
from streamcube.service.cli import main
for words in sys.argv[1:]:
    assert main([*words.split(), "--help"], standalone_mode=False) == 0
loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
print(*sorted(loaded - sys.stdlib_module_names), file=sys.stderr)
"""


def commands(command=main, words=""):
    yield words, command
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{words} {name}")


def flags_of(command):
    options = [option for option in command.params if isinstance(option, click.Option)]
    return {flag for option in options for flag in option.opts + option.secondary_opts}


def start(*arguments):
    # A shell starts background jobs, such as a test run, with Ctrl-C ignored.
    script = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "from streamcube.service.cli import main; main()"
    )
    return subprocess.Popen([sys.executable, "-c", script, *arguments], **PIPES)


def test_help_loads_no_library_but_click():
    lines = [words for words, _ in commands()]
    done = subprocess.run([sys.executable, "-c", SHOW_HELP, *lines], **PIPES)
    assert done.stdout.count("Usage:") == len(lines)
    assert done.stderr.split() == ["click", "streamcube"]


def test_the_manual_has_every_command_and_flag_and_no_others():
    assert [words for words, _ in commands() if f"`streamcube{words}" not in MANUAL] == []
    flags = {"--help"}.union(*(flags_of(command) for _, command in commands()))
    documented = set(re.findall(r"`(--?[a-z][\w-]*)", MANUAL))
    assert flags - documented == set()
    assert {flag for flag in documented if flag.startswith("--")} - flags == set()


def test_the_manuals_first_example_runs(cli):
    Path("readings.csv").write_text("time,floor,room,temperature\n2024-03-01 09:30,4,413,21.5\n")
    for line in re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL)[0].splitlines():
        result = cli(line.removeprefix("streamcube"))
    assert result.stdout.splitlines()[1] == "4,21.5"


@pytest.mark.parametrize("format", ["table", "parquet"])
def test_a_closed_pipe_ends_it_quietly(building, format):
    with start("query", building.info()["path"], "--format", format) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 141)


def test_ctrl_c_ends_a_long_query(building):
    endless = "select sum(hash(range)) from range(1000000000000)"
    with start("sql", building.info()["path"], endless) as process:
        try:
            while "running" not in set(building.jobs()["status"]):
                assert process.poll() is None
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60) == ("", "Interrupted.\n")
            assert process.returncode == 130
        finally:
            process.kill()


def test_a_warning_is_one_line_on_standard_error():
    program = Program()
    program.command("warn")(lambda: warnings.warn("These drift.", stacklevel=1))
    result = CliRunner().invoke(program, ["warn"])
    assert (result.stdout, result.stderr, result.exit_code) == ("", "Warning: These drift.\n", 0)


def test_a_terminal_gets_a_bar_for_the_librarys_steps(building, monkeypatch):
    class Terminal(io.StringIO):
        shown = threading.Event()

        def isatty(self):
            return True

        def write(self, text):
            if "%" in text:
                self.shown.set()
            return super().write(text)

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setenv("TERM", "xterm")
    with progress():
        building["heat"].to_pandas()
        assert terminal.shown.wait(30)
    assert sys.stderr is terminal
    assert terminal.getvalue().rfind("\x1b[?25h") > terminal.getvalue().rfind("\x1b[?25l")
