PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: install demo test test-slow test-release test-airflow lint constraints

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15) and "Python 3.11 to 3.14 is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	@touch $@

demo: $(INSTALLED)
	$(BIN)/lvad-ops demo

test: $(INSTALLED)
	$(PYTEST) -m 'not slow and not release'

test-slow: $(INSTALLED)
	$(PYTEST) -m 'slow and not release'

test-release: $(INSTALLED)
	$(PYTEST) -m release

# The oldest supported version and the newest. Providers are kept where they allow it.
AIRFLOW_VERSIONS ?= 3.2.0 3.4.1
test-airflow: $(INSTALLED)
	@rm $(INSTALLED)
	set -e; for version in $(AIRFLOW_VERSIONS); do \
		$(BIN)/pip install --quiet --editable '.[dev]' "apache-airflow==$$version"; \
		$(PYTEST) -m 'not release' tests/airflow/test_d*.py tests/airflow/test_watching.py tests/web/test_pages.py; \
	done

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pins what is in .venv now. torch pins its own CUDA packages, which differ by platform.
constraints:
	$(BIN)/pip freeze --exclude-editable | grep -viE '^(nvidia-|cuda-|triton)' > constraints.txt
