PYTHON ?= python3
BIN := .venv/bin
# pip would compile every module of every package. Python compiles and keeps only those that are imported.
INSTALL := $(BIN)/pip install --quiet --no-compile --constraint constraints.txt
unexport PYTHONDONTWRITEBYTECODE
REQUIREMENTS := pyproject.toml constraints.txt src/airfed/__init__.py
# The demo needs airfed alone. The tests also need Ray, Flower, Sionna, Transformers and the linters.
BASE := .venv/.base
DEV := .venv/.dev
DOCS := .venv/.docs

.PHONY: demo test lint docs reference bench install

demo: $(BASE)
	$(BIN)/airfed run quickstart --out results/quickstart

test: $(DEV)
	$(BIN)/pytest --numprocesses 2

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(DOCS)
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict
	@echo "The manual: site/index.html"

reference: $(DOCS)
	$(BIN)/python tools/write_reference.py

bench: $(BASE)
	$(INSTALL) --editable ".[bench]"
	for name in gpu algorithms arrays cell fading_in_time frameworks models usual_models topologies untrusted over_the_air scaling sweeps swarm; do $(BIN)/python benchmarks/$$name.py || exit; done

install: $(DEV)

# The pip that comes with Python 3.11 is much slower to choose versions.
$(BIN)/pip:
	$(PYTHON) -m venv .venv
	$(INSTALL) --upgrade pip

$(BASE): $(REQUIREMENTS) | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

$(DOCS): $(REQUIREMENTS) | $(BIN)/pip
	$(INSTALL) --editable ".[docs]"
	touch $@ $(BASE)

$(DEV): $(REQUIREMENTS) | $(BIN)/pip
	$(INSTALL) --editable ".[dev]"
	touch $@ $(BASE) $(DOCS)
