# Each target sets up what it needs in $(VENV). It takes only make and Python 3.11 or later.
VENV ?= .venv
PYTHON ?= $(shell for python in python3 python3.13 python3.12 python3.11 python3.14 python; do \
	$$python -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
	&& echo $$python && break; done)
JOBS ?= 2
# Passed to pytest, as in: make test ARGS="tests/em -k search"
ARGS ?=
NOTEBOOKS ?= $(sort $(wildcard notebooks/*.ipynb))
RSCRIPT ?= Rscript
scripts_with = $(basename $(notdir $(shell grep -lw $(1) benchmarks/*.py)))
SCRIPTS = $(filter-out bic_vs_bayes study_tables readme_figure,$(call scripts_with,__main__))
LACKING_R = $(if $(shell command -v $(RSCRIPT)),,$(filter $(SCRIPTS),$(call scripts_with,run_r)))
BENCHMARKS ?= $(filter-out $(LACKING_R),$(SCRIPTS))

BIN := $(VENV)/bin
# A worker takes a whole file, so that what a file's tests share is fitted once.
PYTEST := $(BIN)/python -m pytest -n $(JOBS) --dist loadfile

# Without cached bytecode, imports take several times as long.
unexport PYTHONDONTWRITEBYTECODE
# The matrices are small, so more BLAS threads only compete with the workers.
export OMP_NUM_THREADS := 1
export OPENBLAS_NUM_THREADS := 1
export MKL_NUM_THREADS := 1
export VECLIB_MAXIMUM_THREADS := 1

.PHONY: help demo test test-exact test-slow lint notebooks benchmarks study warm-up
.NOTPARALLEL:

help:
	@echo "make demo        compare BIC and full Bayes on the penguins"
	@echo "make test        run the tests"
	@echo "make test-exact  run the slow checks of samplers against exact answers"
	@echo "make test-slow   run the long statistical checks"
	@echo "make lint        run ruff and mypy"
	@echo "make notebooks   execute the notebooks in place"
	@echo "make benchmarks  measure speed and accuracy"
	@echo "make study       run the long study of BIC against full Bayes"

demo: $(VENV)/.with-base
	$(BIN)/bayesmix compare penguins --seed 0

test: warm-up
	$(PYTEST) $(ARGS)

test-exact: warm-up
	$(PYTEST) -m exact $(ARGS)

test-slow: warm-up
	$(PYTEST) -m slow $(ARGS)

warm-up: $(VENV)/.with-test
	$(BIN)/python -m tests.warm_up $(JOBS)

lint: $(VENV)/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The kernel is whichever python comes first on PATH. A backend set outside would lose the pictures.
notebooks: $(VENV)/.with-notebooks
	printf '%s\n' $(NOTEBOOKS) | MPLBACKEND= PATH="$(abspath $(BIN)):$$PATH" xargs -n 1 -P $(JOBS) \
		$(BIN)/python -m nbconvert --to notebook --execute --inplace --ExecutePreprocessor.record_timing=False

benchmarks: $(VENV)/.with-dask
	$(if $(LACKING_R),@echo "Skipping what needs R with mclust and bayesm (see RSCRIPT): $(LACKING_R)")
	@failed=; for name in $(BENCHMARKS); do \
		printf '\n# %s\n\n' $$name; $(BIN)/python -m benchmarks.$$name || failed="$$failed $$name"; \
	done; [ -z "$$failed" ] || { echo "Failed:$$failed" >&2; exit 1; }

study: $(VENV)/.with-base
	$(BIN)/python -m benchmarks.bic_vs_bayes

$(VENV)/.created:
	$(or $(PYTHON),$(error No Python 3.11 or later with venv was found. Name one with PYTHON=/path/to/python)) -m venv "$(VENV)"
	@touch $@

# One stamp for each extra in pyproject.toml, and "base" for none.
$(VENV)/.with-%: pyproject.toml | $(VENV)/.created
	@echo "Installing into $(VENV). The first time, this takes a minute or two."
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile --editable ".$(if $(filter base,$*),,[$*])"
	@touch $@
