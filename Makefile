PYTHON ?= python3
BIN := .venv/bin
DATA ?= data
WORK ?= papers
EXPERIMENTS := PATH="$(abspath $(BIN)):$$PATH" experiments/run.sh "$(DATA)" "$(WORK)"

.PHONY: setup demo test lint bench chaos timl-paper relations-paper

setup: .venv/installed

# Only the tests and the benchmark need learn2learn, so a machine that cannot build it still gets the demo.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	-infra/install-learn2learn.sh $(BIN)/python
	touch $@

demo: setup
	$(BIN)/timl demo

# The longest tests mostly wait for processes, so three at once keep two cores busy.
test: setup
	infra/install-learn2learn.sh $(BIN)/python
	-infra/install-services.sh .venv/services
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	infra/install-learn2learn.sh $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/everyday.py
	$(BIN)/python benchmarks/scaling.py

chaos: setup
	$(BIN)/python -m tests.chaos

timl-paper: setup
	$(EXPERIMENTS) central-asia us-soybean spain-maize forgetting-yield omniglot omniglot-paper omniglot-best

relations-paper: setup
	$(EXPERIMENTS) cifar100 cifar100-batches cifar100-near
