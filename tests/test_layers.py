"""Every folder is shipped and imported by its full name. import-linter keeps their order."""

import ast
import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LAYERS = ["reduction", "cube", "readers", "mining", "cluster", "api", "service"]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
CONDA_NAMES = {
    "dask[array]": "dask-core",
    "duckdb": "python-duckdb",
    "xxhash": "python-xxhash",
    "matplotlib": "matplotlib-base",
    "prometheus-client": "prometheus_client",
    "tzdata": "python-tzdata",
}


def sources(*folders):
    paths = [path for folder in folders for path in sorted((ROOT / folder).rglob("*.py"))]
    assert paths
    return paths


def imports(source):
    """Every dotted name that is imported, also inside functions or by `import_module`."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            yield from (first.value for first in node.args[:1] if isinstance(first, ast.Constant))


def offending(paths, is_forbidden):
    return [
        f"{path.relative_to(ROOT)} imports {name}"
        for path in paths
        for name in imports(path.read_text(encoding="utf-8"))
        if is_forbidden(name)
    ]


def test_every_form_of_import_is_seen():
    source = (
        "import streamcube as sc, numpy\n"
        "from streamcube import service\n"
        "def f():\n"
        "    from streamcube.mining import lag\n"
        "    return importlib.import_module('cluster')\n"
    )
    found = ["streamcube", "numpy", "streamcube.service", "streamcube.mining.lag", "cluster"]
    assert list(imports(source)) == found


def test_folders_are_imported_by_their_full_names():
    paths = sources(*LAYERS, "tests", "benchmarks")
    assert offending(paths, lambda name: name.split(".")[0] in LAYERS) == []
    assert offending(sources(*LAYERS), lambda name: name.startswith((".", "streamcube.api"))) == []


def test_naive_twins_import_nothing_from_the_package():
    forbidden = ("streamcube", "support", "conftest")
    assert offending(sources("tests/naive"), lambda name: name.split(".")[0] in forbidden) == []


def test_every_subpackage_is_shipped():
    folders = {path.parent for path in sources(*LAYERS)}
    names = {".".join(("streamcube", *folder.relative_to(ROOT).parts)) for folder in folders}
    packages = {name.replace("streamcube.api", "streamcube") for name in names}
    assert set(PROJECT["tool"]["setuptools"]["packages"]) == packages
    assert [folder for folder in folders if not (folder / "__init__.py").exists()] == []


def test_the_conda_environment_has_every_dependency():
    listed = re.findall(r"^ +- (\S+)", (ROOT / "environment.yml").read_text(), re.MULTILINE)
    requirements = (re.fullmatch(r"([^<>=!~]+)(.*)", r) for r in PROJECT["project"]["dependencies"])
    needed = {CONDA_NAMES.get(match[1], match[1].lower()) + match[2] for match in requirements}
    assert needed - set(listed) == set()
