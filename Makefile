PYTHON ?= python3
BIN := .venv/bin
KERNELS := setup.py $(wildcard crcx_ext/*.pyx crcx_ext/*.pxi crcx_ext/*/*.px[di] crcx_ext/*/*.h)
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test slow-tests torch-tests lint build docs benchmarks wheel lowest compilers sanitize fuzz arm windows clean

demo: build
	$(BIN)/crcx demo

# glibc then overwrites freed memory, so that a read of it shows.
test: .venv/extra-test
	MALLOC_PERTURB_=165 $(BIN)/pytest -q -n auto --maxprocesses 4 -m "not slow" --ignore tests/torch

# The import fails where the tests would only skip.
torch-tests: .venv/extra-test .venv/extra-torch
	$(BIN)/python -c "import crcx.torch"
	$(BIN)/pytest -q -n auto --maxprocesses 4 tests/torch

slow-tests: .venv/extra-test
	$(BIN)/pytest -q -n auto --maxprocesses 4 -m slow

lint: .venv/extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint $(filter %.pyx %.pxd %.pxi,$(KERNELS))
	$(BIN)/mypy
	$(BIN)/mypy tests/project/typed_script.py
	$(BIN)/python -m mypy.stubtest crcx_ext.kernels

build: .venv/built

# The examples run first. Then any warning, such as a broken link, is an error.
docs: .venv/extra-test .venv/extra-docs
	$(BIN)/pytest -q tests/project/test_examples.py
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs build/site

benchmarks: .venv/extra-benchmarks
	$(BIN)/python -m benchmarks $(SUITES)

wheel: .venv/extra-wheel
	tools/check_wheel.sh

lowest:
	tools/check_lowest.sh

compilers sanitize: .venv/extra-test .venv/extra-lint
	tools/check_native.sh $@

fuzz: .venv/extra-test .venv/extra-lint .venv/extra-fuzz
	tools/check_native.sh $@

arm: .venv/extra-test .venv/extra-lint
	tools/check_arm.sh

windows: .venv/extra-test .venv/extra-lint .venv/extra-windows
	tools/check_windows.sh

clean:
	rm -rf .venv build dist wheelhouse *.egg-info crcx_ext/*.so

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/built: pyproject.toml $(KERNELS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# Installs an extra's packages without building the kernels again.
.venv/extra-%: pyproject.toml | .venv/built
	$(BIN)/python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['dependency-groups']['$*'], sep='\n')" > $@.txt
	$(BIN)/python -m pip install --quiet --requirement $@.txt
	touch $@
