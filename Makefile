PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin
JS := tests/interop/js
CARGO := --manifest-path clients/Cargo.toml

.PHONY: setup demo test test-install lint load clean

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet 'uv>=0.13,<0.14'

setup: $(UV)
	$(UV) sync --locked --python .tools/bin/python

demo: setup
	$(BIN)/pqmatrix-loadtest demo

load: setup
	$(BIN)/pqmatrix-loadtest run

$(JS)/node_modules: $(JS)/package-lock.json
	if command -v npm >/dev/null; then npm ci --prefix $(JS) --no-audit --no-fund; fi

test: setup $(JS)/node_modules
	cargo test $(CARGO) --release --locked
	$(BIN)/pytest

# Builds the committed tree twice more, outside the checkout.
test-install: setup
	$(BIN)/pytest -m install

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	cargo fmt $(CARGO) --check
	PYO3_PYTHON=$(CURDIR)/$(BIN)/python cargo clippy $(CARGO) --release --locked --all-targets --all-features -- -D warnings

clean:
	rm -rf .tools .venv clients/target
