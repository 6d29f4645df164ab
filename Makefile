PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: serve test bench
.DELETE_ON_ERROR: # or a virtual environment that failed before it had pip would count as made

serve: .venv/.export
	$(BIN)/segserve serve $(ARGS)

test: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/pytest --numprocesses=2 --dist=loadgroup $(ARGS)

bench: .venv/.dev
	$(BIN)/python -m benchmarks.speed $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One stamp for each extra, so that later runs need no network.
.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable '.[$*]'
	touch $@
