PYTHON ?= $(shell command -v python3.11 || command -v python3)
VENV ?= .venv
BIN := $(VENV)/bin
FOLDERS := reduction cube mining cluster service

.PHONY: demo test check typecheck-tree bench clean

demo: $(VENV)/.installed
	$(BIN)/streamcube demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n 2 --dist loadfile

check: $(VENV)/.installed-dev typecheck-tree
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	MYPYPATH=build/typecheck $(BIN)/mypy -p streamcube

# Type checkers cannot follow the package-dir mapping, so they get a tree of links.
typecheck-tree:
	@rm -rf build/typecheck && mkdir -p build/typecheck/streamcube
	@cd build/typecheck/streamcube && ln -s ../../../api/*.py $(FOLDERS:%=../../../%) .

bench: $(VENV)/.installed-dev
	for benchmark in benchmarks/bench_*.py; do $(BIN)/python $$benchmark || exit 1; done

clean:
	rm -rf $(VENV) build dist *.egg-info

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@ $(VENV)/.installed
