# Each target installs what it needs into one virtual environment, made on first use.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# torch_npu breaks a plain `import torch`, so the clients have an environment of their own.
CLIENTS_VENV ?= .venv-clients

.PHONY: demo demo-npu clients test test-clients lint wheel-check bench exhaustive

demo: $(VENV)/with-base
	$(BIN)/python examples/demo.py

test: $(VENV)/with-test
	$(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal

clients:
	$(MAKE) VENV=$(CLIENTS_VENV) $(CLIENTS_VENV)/with-clients

demo-npu: clients
	$(CLIENTS_VENV)/bin/softcann run --chip 910B -- $(CLIENTS_VENV)/bin/python examples/generate.py

test-clients: clients
	$(CLIENTS_VENV)/bin/python -m pytest tests/clients $(ARGS)

lint: $(VENV)/with-test $(VENV)/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

wheel-check: $(VENV)/with-lint
	$(BIN)/python tools/check_install.py --npu

bench: $(VENV)/with-bench
	$(BIN)/python -m benchmarks $(ARGS)
	$(BIN)/python -m benchmarks.cuda

exhaustive: $(VENV)/with-test
	$(BIN)/python tools/exhaustive.py
	$(BIN)/python tools/exhaustive_functions.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".$(if $(filter base,$*),,[$*])"
	@touch $@
