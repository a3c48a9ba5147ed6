PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

# A check uses the active environment, which here must be ours.
export VIRTUAL_ENV := $(CURDIR)/.venv

.PHONY: env run test lint format bench verify-gpu screenshot pins

env: $(INSTALLED)

# Without bytecode, importing TensorFlow takes twice as long.
$(INSTALLED): requirements/dev.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gradsleuth needs Python 3.11 or later: make PYTHON=...")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "$$(grep '^uv==' requirements/dev.txt)"
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements/dev.txt
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --editable .
	$(BIN)/python -m compileall -q src
	touch $@

run: env
	$(BIN)/snakemake --cores all

# The unit tests and a few whole runs. SLOW=1 is all that CI runs, and SLOW=all adds what CI has no time for.
test: env
	$(BIN)/pytest -n 2 --dist loadgroup --no-loadscope-reorder $(if $(filter all,$(SLOW)),,-m "not $(if $(SLOW),large,slow)")

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile workflow/rules
	$(BIN)/lint-imports

format: env
	$(BIN)/ruff check --fix --quiet --ignore E501 .
	$(BIN)/ruff format --quiet .
	$(BIN)/snakefmt Snakefile workflow/rules

bench: env
	$(BIN)/python -m benchmarks $(ONLY)

# Fails, where `make test` would skip, if the GPU cannot be used. GPU_PYTHON is a Python with a CUDA build of TensorFlow.
verify-gpu: env
	GRADSLEUTH_REQUIRE_GPU=1 GRADSLEUTH_GPU_PYTHON="$(GPU_PYTHON)" $(BIN)/pytest -m gpu

screenshot: run
	$(BIN)/python docs/screenshot.py results/report.html docs/report.png

pins: env
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --no-header --no-annotate --universal --python-version 3.11 -o requirements/dev.txt
	grep '^numpy==' requirements/dev.txt | $(BIN)/uv pip compile --quiet requirements/programs.in --override /dev/stdin --no-header --no-annotate --python-version 3.11 -o requirements/programs.txt
