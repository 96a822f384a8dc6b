"""A wheel and a git URL each install outside the checkout, and run the demo."""

import os
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
# Inside a git hook, these would point every git command at the checkout.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
IMPORT_EVERYTHING = """
import importlib, pkgutil, streamcube
for module in pkgutil.walk_packages(streamcube.__path__, "streamcube."):
    if module.name != "streamcube.__main__":
        print(importlib.import_module(module.name).__file__)
"""


def run(*command, cwd, **variables):
    done = subprocess.run(
        command, cwd=cwd, env=ENVIRONMENT | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture
def checkout(tmp_path):
    """A copy of the working tree, without what .gitignore names."""
    ignored = [line.strip("/") for line in (ROOT / ".gitignore").read_text().splitlines()]
    leave_out = shutil.ignore_patterns(".git", *ignored)
    return shutil.copytree(ROOT, tmp_path / "checkout", ignore=leave_out)


def wheel(checkout):
    """Built by way of the source archive, which must therefore be complete too."""
    run(sys.executable, "-m", "build", "--no-isolation", cwd=checkout)
    (built,) = checkout.glob("dist/*.whl")
    return built


def git_url(checkout):
    if not shutil.which("git") and not os.environ.get("CI"):
        pytest.skip("git is not installed")
    settings = ("user.name=test", "user.email=test@example.invalid", "commit.gpgsign=false")
    configured = [word for setting in settings for word in ("-c", setting)]
    run("git", "init", cwd=checkout)
    run("git", "add", ".", cwd=checkout)
    run("git", *configured, "commit", "--no-verify", "--message=Test", cwd=checkout)
    return f"git+{checkout.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_it_installs_and_runs_the_demo(source, checkout, tmp_path):
    target, home = tmp_path / "target", tmp_path / "home"
    home.mkdir()
    offline = ("--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir")
    package = source(checkout)
    run(sys.executable, "-m", "pip", "install", *offline, "--target", target, package, cwd=home)

    installed = {path.name for path in target.iterdir() if path.suffix != ".dist-info"}
    assert installed == {"streamcube", "bin"}
    assert (target / "streamcube" / "py.typed").exists()

    # -S skips the .pth file of an editable install, which would supply whatever is missing here.
    borrowed = [*site.getsitepackages(), site.getusersitepackages()]
    search_path = os.pathsep.join([str(target), *borrowed])

    def python(*arguments):
        return run(sys.executable, "-S", *arguments, cwd=home, PYTHONPATH=search_path)

    modules = [Path(line) for line in python("-c", IMPORT_EVERYTHING).stdout.splitlines()]
    assert target / "streamcube" / "service" / "demo" / "findings.py" in modules
    assert all(module.is_relative_to(target) for module in modules)
    assert python("-m", "streamcube", "--version").stdout.startswith("streamcube ")

    assert (target / "streamcube" / "service" / "dashboard" / "static" / "index.html").exists()
    if source is git_url:  # it installs the same files, and compiling them again takes long
        assert python(target / "bin" / "streamcube", "demo", "--help").stdout
        return
    demo = python(target / "bin" / "streamcube", "demo")
    found, planted = demo.stdout.split("What was planted")
    assert "zone2/rack3/server7" in found and "zone2/rack3/server7" in planted
    assert demo.stderr.count("compiling kernels") == 1
    assert [path.name for path in home.iterdir()] == ["demo-report.html"]
