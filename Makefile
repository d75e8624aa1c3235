# `make demo` and `make test` each build their own environment. They need only Python 3.11+.
export PATH ?= /usr/local/bin:/usr/bin:/bin
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
	&& echo $$python && break; done)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile

# Bytecode is written as modules are first used, which is quicker than compiling them all.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint pytest bench

demo: .venv/installed
	$(BIN)/rmo demo

test: .venv/installed-dev
	$(MAKE) --jobs 2 --no-print-directory lint pytest

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# Many tests wait for servers and browsers, so even two cores can keep three workers busy.
pytest: .venv/installed-dev
	$(BIN)/pytest -q -n 3 --dist worksteal

bench: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks.everything

.venv/pyvenv.cfg:
	$(if $(PYTHON),,$(error Python 3.11 or later, with its venv module, is needed))
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | .venv/pyvenv.cfg
	$(INSTALL) -e .
	touch $@

# The tests need many packages, which uv installs several times as fast.
.venv/installed-dev: pyproject.toml | .venv/pyvenv.cfg
	$(INSTALL) uv
	$(BIN)/uv pip install --quiet --system-certs --python $(BIN)/python -e '.[dev]'
	touch $@ .venv/installed
