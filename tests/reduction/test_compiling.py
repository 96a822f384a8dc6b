"""Kernels are compiled once, with a word to the user, wherever the package is installed."""

import gc
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numba
import pytest

from streamcube.reduction.compiling import NOTICE

ROOT = Path(__file__).resolve().parents[2]
NOBODY = 65534
KERNEL = """
from streamcube.reduction.callee import times
from streamcube.reduction.compiling import entry

@entry
def double(x):
    return times(x)
"""
CALLEE = """
from streamcube.reduction.compiling import helper
from streamcube.reduction.constants import TWO

@helper
def times(x):
    return TWO * x
"""
# Root may write anywhere, so the child gives up its rights. It first loads all that compiling
# needs, since the interpreter may lie where other users cannot read.
CHILD = f"""
import os, sys, importlib, numba, llvmlite, uuid, shutil, numba.core.caching
numba.njit(lambda x: 2 * x)(1)
if os.getuid() == 0:
    os.setgroups([]), os.setgid({NOBODY}), os.setuid({NOBODY})
import streamcube
assert streamcube.__file__.startswith(sys.argv[1])
from streamcube.reduction.sample import double
print(double(21), double(0.25))
"""

pytestmark = pytest.mark.skipif(
    numba.config.DISABLE_JIT or os.name == "nt", reason="needs a compiler, and file modes"
)


class Installation:
    """A read-only package with one kernel, a home folder, and a folder like /tmp."""

    def __init__(self, root):
        self.root, self.home, self.temporary = root, root / "home", root / "tmp"
        self.user = NOBODY if os.getuid() == 0 else os.getuid()
        self.fallback = self.temporary / f"streamcube-{self.user}"
        package = root / "streamcube" / "reduction"
        package.mkdir(parents=True)
        (package.parent / "__init__.py").touch()
        (package / "sample.py").write_text(KERNEL)
        (package / "callee.py").write_text(CALLEE)
        (package / "constants.py").write_text("TWO = 2")
        for name in ("__init__.py", "compiling.py"):
            shutil.copy(ROOT / "reduction" / name, package)
        for path in (root, package.parent, package, *root.rglob("*.py")):
            path.chmod(0o755 if path == root else 0o555)
        self.folder(self.home, 0o700)
        self.temporary.mkdir()
        self.temporary.chmod(0o1777)

    def folder(self, path, mode):
        path.mkdir()
        os.chown(path, self.user, -1)
        path.chmod(mode)

    def compiles(self):
        """Run the kernel in a new process, and tell whether that said it was compiling."""
        given = {"HOME": self.home, "TMPDIR": self.temporary, "PYTHONPATH": self.root}
        command = [sys.executable, "-c", CHILD, self.root]
        child = subprocess.run(command, env=given, cwd=self.root, capture_output=True, text=True)
        assert (child.stdout, child.stderr) in (("42 0.5\n", NOTICE + "\n"), ("42 0.5\n", ""))
        return bool(child.stderr)

    def cached(self):
        return sorted(self.root.rglob("*.nb?"))


@pytest.fixture
def installed():
    with tempfile.TemporaryDirectory() as folder:  # other users cannot reach tmp_path
        yield Installation(Path(folder).resolve())


def test_a_read_only_package_caches_in_the_home_folder_and_survives_a_cut_file(installed):
    assert installed.compiles()
    files = installed.cached()
    assert files and all(path.is_relative_to(installed.home / ".cache") for path in files)
    for path in files:
        path.write_bytes(path.read_bytes()[:50])
    assert installed.compiles()
    assert not installed.compiles()


@pytest.mark.parametrize(
    ("name", "text"),
    [("callee.py", CALLEE.replace("TWO * x", "x + x")), ("constants.py", "TWO = 1 + 1")],
    ids=["callee", "constant"],
)
def test_an_edit_to_a_callee_in_another_file_is_noticed(installed, name, text):
    assert installed.compiles()
    callee = installed.root / "streamcube" / "reduction" / name
    callee.chmod(0o755)
    callee.write_text(text)
    assert installed.compiles()
    assert not installed.compiles()


def test_a_read_only_home_gives_way_to_a_private_temporary_folder(installed):
    installed.home.chmod(0o555)
    assert installed.compiles()
    assert not installed.compiles()
    assert all(path.is_relative_to(installed.fallback) for path in installed.cached())
    assert installed.fallback.stat().st_mode & 0o077 == 0


def test_no_folder_is_used_that_others_can_write(installed):
    installed.home.chmod(0o777)
    installed.folder(installed.fallback, 0o777)
    assert installed.compiles()
    assert installed.cached() == []
    assert list(installed.temporary.iterdir()) == [installed.fallback]


@pytest.mark.skipif(numba.config.DISABLE_JIT, reason="nothing is compiled")
@pytest.mark.parametrize("was_on", [True, False])
def test_garbage_collection_is_as_before_even_if_compiling_fails(was_on):
    def kernel(x):
        return x + 1

    kernel.__module__ = "streamcube.reduction.tree"
    compiled = numba.njit(kernel)
    (gc.enable if was_on else gc.disable)()
    try:
        with pytest.raises(numba.TypingError):
            compiled(None)
        assert gc.isenabled() == was_on
    finally:
        gc.enable()


def test_only_one_file_declares_kernels_to_numba_and_one_writes_llvm():
    layers = ("reduction", "cube", "readers", "mining", "cluster", "api", "service")
    sources = {
        path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
        for layer in layers
        for path in (ROOT / layer).rglob("*.py")
    }

    def files_with(pattern):
        return [name for name, text in sources.items() if re.search(pattern, text)]

    assert files_with(r"njit|numba\.core") == ["reduction/compiling.py"]
    assert files_with("llvmlite") == ["reduction/simd.py"]
