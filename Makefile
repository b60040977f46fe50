PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: install demo test lint bench-install gpu

install: .venv/.installed

demo: .venv/.installed
	$(BIN)/flowgauge demo

test: .venv/.installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p flowgauge

bench-install: .venv/.installed
	$(PIP) --editable '.[bench,images]'

# Checks the CUDA path, then times it against zuko.
gpu: .venv/.installed-dev bench-install
	$(BIN)/pytest tests/models/engines/test_gpu.py tests/training/image/test_images.py
	$(BIN)/python -m benchmarks.in_process --device cuda
	$(BIN)/python -m benchmarks.density training --device cuda

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable '.[dev,images,ray]'
	touch $@ .venv/.installed
