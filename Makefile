PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DEVELOP := simulation,experiments,test,lint
MARKS := not slow
WORKERS := 2

# The tests start many processes, and without a cache each would compile every module anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint install develop

demo: install
	$(BIN)/bfsr demo

test: develop
	$(BIN)/python -m pytest --numprocesses=$(WORKERS) --dist=worksteal -m '$(MARKS)'

test-slow: develop
	$(BIN)/python -m pytest -m slow

lint: develop
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/.installed
develop: $(VENV)/.developed

$(VENV)/.created:
	@$(PYTHON) -c 'import sys; sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.12" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)
	touch $@

$(VENV)/.installed: pyproject.toml $(VENV)/.created
	$(BIN)/python -m pip install --quiet --no-compile --editable .
	touch $@

$(VENV)/.developed: pyproject.toml $(VENV)/.created
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[$(DEVELOP)]'
	touch $@ $(VENV)/.installed
