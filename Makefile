PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test slow quick lint schema

demo: .venv/.installed
	$(BIN)/bisector demo

test: .venv/.installed-dev
	$(BIN)/python -m pytest --numprocesses 4 --dist worksteal -m "not slow" $(ARGS)

slow: .venv/.installed-dev
	$(BIN)/python -m pytest --numprocesses 4 --dist worksteal -m slow $(ARGS)

quick: .venv/.installed-dev
	$(BIN)/python -m pytest --numprocesses auto --dist worksteal -m quick $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schema: .venv/.installed
	$(BIN)/python -m bisector.recipe > docs/recipe.schema.json

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ .venv/.installed
