PYTHON ?= python3
VENV ?= .venv
PEERS_VENV ?= .venv-peers
BIN := $(VENV)/bin
TRL_TEMPLATES := $(VENV)/trl/trl/chat_templates

.PHONY: demo test test-slow test-ui lint bench bench-scaling bench-cores bench-curated bench-mixing bench-tokenizers bench-curation bench-continuing bench-masks bench-accuracy bench-loading bench-counts bench-syncing bench-s3 bench-survival

demo: $(VENV)/.installed
	$(BIN)/pretok demo

test: $(VENV)/.installed-dev
	$(BIN)/python -m compileall -q pretok_assets
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

test-slow: $(VENV)/.installed-dev
	$(BIN)/pytest -n 2 --dist worksteal -m slow

test-ui: $(VENV)/.installed-dev
	$(BIN)/pytest -m ui

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# make bench CORPUS=folder/of/jsonl.gz TOKENIZER=tokenizer.json [ARGS='--copies 1 --peers datatrove']
bench: $(VENV)/.installed-dev $(PEERS_VENV)/.installed-peers
	$(BIN)/python -m compileall -q pretok_assets
	$(BIN)/python benchmarks/compare.py "$(CORPUS)" "$(TOKENIZER)" $(PEERS_VENV)/bin/python $(ARGS)

bench-scaling: $(VENV)/.installed-dev
	$(BIN)/python -m compileall -q pretok_assets
	$(BIN)/python benchmarks/scaling.py "$(CORPUS)" "$(TOKENIZER)" $(ARGS)

bench-cores: $(VENV)/.installed-dev
	$(BIN)/python -m compileall -q pretok_assets
	$(BIN)/python benchmarks/many_cores.py "$(CORPUS)" "$(TOKENIZER)" $(ARGS)

bench-curated: $(VENV)/.installed-dev
	$(BIN)/python -m compileall -q pretok_assets
	$(BIN)/python benchmarks/curated.py "$(CORPUS)" "$(TOKENIZER)" $(ARGS)

bench-mixing: $(VENV)/.installed-dev
	$(BIN)/python -m compileall -q pretok_assets
	$(BIN)/python benchmarks/mixing.py "$(CORPUS)" "$(TOKENIZER)" $(ARGS)

# make bench-tokenizers CORPUS=... TOKENIZER=olmo.json ARGS='gemma/tokenizer.json [--builds 3]'
bench-tokenizers: $(VENV)/.installed-dev
	$(BIN)/python -m compileall -q pretok_assets
	$(BIN)/python benchmarks/tokenizer_families.py "$(CORPUS)" "$(TOKENIZER)" $(ARGS)

bench-curation: $(VENV)/.installed-dev $(PEERS_VENV)/.installed-peers
	$(BIN)/python -m compileall -q pretok_assets
	$(BIN)/python benchmarks/curation.py "$(CORPUS)" "$(TOKENIZER)" $(PEERS_VENV)/bin/python $(ARGS)

bench-continuing: $(VENV)/.installed-dev
	$(BIN)/python -m compileall -q pretok_assets
	$(BIN)/python benchmarks/continuing.py "$(CORPUS)" "$(TOKENIZER)" $(ARGS)

bench-masks: $(VENV)/.installed-dev $(TRL_TEMPLATES)
	$(BIN)/python -m compileall -q pretok_assets
	$(BIN)/python benchmarks/masks.py "$(CORPUS)" "$(TOKENIZER)" $(TRL_TEMPLATES) $(ARGS)

bench-accuracy: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/accuracy.py "$(CORPUS)" "$(TOKENIZER)" $(ARGS)

bench-loading: $(VENV)/.installed-dev
	$(BIN)/python -m compileall -q pretok_assets
	$(BIN)/python benchmarks/loading.py "$(CORPUS)" "$(TOKENIZER)" $(ARGS)

bench-counts: $(VENV)/.installed-dev
	$(BIN)/python -m compileall -q pretok_assets
	$(BIN)/python benchmarks/pico_counts.py "$(CORPUS)" "$(TOKENIZER)" $(ARGS)

bench-syncing: $(VENV)/.installed-dev
	$(BIN)/python -m compileall -q pretok_assets
	$(BIN)/python benchmarks/syncing.py "$(CORPUS)" "$(TOKENIZER)" $(ARGS)

# These two need `minio` on the PATH, and start it as the tests do.
bench-s3: $(VENV)/.installed-dev
	$(BIN)/python -m compileall -q pretok_assets
	PYTHONPATH="$(CURDIR)" $(BIN)/python benchmarks/object_store.py "$(CORPUS)" "$(TOKENIZER)" $(ARGS)

bench-survival: $(VENV)/.installed-dev
	$(BIN)/python -m compileall -q pretok_assets
	PYTHONPATH="$(CURDIR)" $(BIN)/python benchmarks/survival.py "$(CORPUS)" "$(TOKENIZER)" $(ARGS)

include interop.mk

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

$(TRL_TEMPLATES): | $(VENV)/.installed
	$(BIN)/pip install --quiet --no-deps --target $(VENV)/trl trl==1.21.0

$(PEERS_VENV)/.installed-peers: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv $(PEERS_VENV)
	$(PEERS_VENV)/bin/pip install --quiet --requirement $<
	touch $@
