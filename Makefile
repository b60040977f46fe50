PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLER ?= $(BIN)/python -m pip install
PIP := $(INSTALLER) --quiet --constraint constraints.txt
# Where check-versions keeps its environments, which take several gigabytes each.
ENVS ?= $(HOME)/.cache/flowgauge-versions
UV := $(ENVS)/uv/bin/uv

.PHONY: install demo test lint bench-install gpu wheel check-versions check-lowest check-highest

install: .venv/.installed

demo: .venv/.installed
	$(BIN)/flowgauge demo

# Three workers suit two cores, since many tests wait for a server or a timeout. Reordered by their
# number of tests, the slowest files would run last and alone.
test: .venv/.installed-dev
	$(BIN)/pytest --numprocesses 3 --no-loadscope-reorder

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p flowgauge

# PyOD needs numba, which does not yet run with the newest numpy.
bench-install: .venv/.installed
	grep -v '^numpy=' constraints.txt >.venv/bench-constraints.txt
	$(PIP:constraints.txt=.venv/bench-constraints.txt) --editable '.[bench,images,text]'

# Checks and times every kind on a GPU. `make gpu DEVICE=cpu` runs the same script at small sizes.
DEVICE ?= cuda
gpu: .venv/.installed-dev bench-install
	$(BIN)/python -m benchmarks.gpu --device $(DEVICE)

# Installs the wheel at the lowest allowed versions and at the highest, and does the main job with each.
# To use your own files: make check-versions DATA=normal.csv SCORE=later.csv
check-versions: check-lowest check-highest

check-lowest: RESOLUTION := lowest-direct
check-highest: RESOLUTION := highest
check-lowest check-highest: check-%: wheel
	$(UV) venv --quiet --clear --python $(PYTHON) $(ENVS)/$*
	$(UV) pip install --quiet --python $(ENVS)/$* --resolution $(RESOLUTION) \
	  --requirements pyproject.toml --extra images --extra ray --extra text $(ENVS)/dist/*.whl
	env -u PYTHONPATH $(ENVS)/$*/bin/python tests/main_job.py $* \
	  $(if $(DATA),--data '$(DATA)') $(if $(SCORE),--score '$(SCORE)')

wheel: $(UV)
	$(UV) build --quiet --clear --python $(PYTHON) --out-dir $(ENVS)/dist

$(UV):
	$(PYTHON) -m venv $(ENVS)/uv
	$(ENVS)/uv/bin/pip install --quiet --constraint constraints.txt uv

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable '.[dev,images,ray,text]'
	touch $@ .venv/.installed
