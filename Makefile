PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint bench notebooks reference

demo: $(VENV)/.base
	@$(BIN)/langchain-scratchpad demo $(ARGS)

test: $(VENV)/.test
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 $(ARGS)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ARGS)

notebooks: $(VENV)/.notebooks
	$(BIN)/jupyter lab notebooks $(ARGS)

reference: $(VENV)/.base
	$(BIN)/python docs/make_reference.py > docs/reference.md

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

# One stamp for each dependency group in pyproject.toml.
$(VENV)/.%: $(VENV)/.base
	$(BIN)/python -m pip install --quiet --editable ".[sqlite,postgres]" --group $*
	@touch $@
