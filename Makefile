PYTHON ?= $(shell command -v python3.11 || command -v python3)
VENV ?= .venv
BIN := $(VENV)/bin
PIP_INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --editable
FOLDERS := reduction cube readers mining cluster service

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
	@cd build/typecheck/streamcube && ln -s ../../../api/*.py ../../../api/plots ../../../api/backends $(FOLDERS:%=../../../%) .

bench: $(VENV)/.installed-dev
	$(PIP_INSTALL) '.[bench]'
	$(BIN)/python benchmarks/run.py $(ONLY)

clean:
	rm -rf $(VENV) build dist *.egg-info

$(BIN)/python:
	@$(or $(PYTHON),python3) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "streamcube needs Python 3.11 or later: make PYTHON=/path/to/python" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	@echo "Installing streamcube and its libraries in $(VENV). This takes a minute or two."
	$(PIP_INSTALL) .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	@echo "Installing streamcube and its test tools in $(VENV). This takes a minute or two."
	$(PIP_INSTALL) '.[dev]'
	@touch $@ $(VENV)/.installed
