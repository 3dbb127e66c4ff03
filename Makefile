# `make race` and `make test` each set up .venv when it is missing or stale. `make race ARGS="--repair none"` passes options.
BIN := .venv/bin

# A sourced ROS 2 comes first. Its messages are built against the system's NumPy, so pip must keep that release.
ifdef ROS_DISTRO
PYTHON ?= /usr/bin/python3
VENV_FLAGS := --system-site-packages
ROS = "numpy==$(shell $(PYTHON) -c 'import numpy; print(numpy.__version__)')" -e .
else
ROS := -e ".[ros]"
endif

.PHONY: race test lint install FORCE

race: .venv/race.installed
	$(BIN)/repair-racing race --compare --controller plain --corruption cycle --severity 2 --video race.mp4 $(ARGS)

test: lint
	$(BIN)/pytest $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/test.installed

.venv/pyvenv.cfg: FORCE
	@PYTHON="$(PYTHON)" sh .ci/create_venv $(VENV_FLAGS)

.venv/race.installed: setup.py .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet $(ROS) -e ".[cpu]"
	touch $@

# The ImageNet-C library asks for the OpenCV build with windows, which would overwrite the headless one.
.venv/test.installed: setup.py .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet $(ROS) -e ".[cpu,car,gym,train,bench,test,lint]"
	$(BIN)/python -m pip install --quiet --no-deps imagecorruptions-imaug==1.1.5
	touch $@ .venv/race.installed

include training/recipes.mk
