# Each target sets up what it needs, in .venv. The first one run takes a few minutes longer.

PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo ui test lint format constraints

demo: .venv/installed
	$(BIN)/ghostfleet demo

ui: .venv/installed
	$(BIN)/ghostfleet ui ghostfleet-demo

test: .venv/installed-dev
	$(BIN)/pytest -ra --numprocesses logical --maxprocesses 4 --dist loadfile --no-loadscope-reorder

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/installed-dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

# Pins what is installed now, but leaves torch free to be any build, with whatever CUDA it needs.
constraints:
	$(BIN)/python -m pip freeze --exclude-editable | sed -E '/^(cuda-|nvidia-|triton)/d; s/\+.*//' > constraints.txt

# torch goes first, so that no other package's range picks its build.
.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) torch
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable '.[dev]'
	touch $@
