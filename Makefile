# Each target first sets up a virtual environment under build/ with what it needs, and keeps it for next time.

PYTHON ?= python3
BUILD := build

# Python compiles what is imported, once. That is far less than pip would compile, and many tests start a new process.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test suites long lint models conformance opinfo fuzz rtl ecp5 area search bench release-check docs clean

help:  ## List the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1:/p' Makefile | awk -F: '{ printf "make %-14s %s\n", $$1, $$2 }'

demo: $(BUILD)/venv-demo/ready  ## Compile and run a small network, and profile it on npu16
	@$(<D)/bin/python examples/demo.py

test: $(BUILD)/venv-test/ready  ## Run the quick checks (ruff, basedpyright, lit, pytest)
	@$(MAKE) --no-print-directory --jobs 2 lint suites

suites: $(BUILD)/venv-test/ready
	$(<D)/bin/lit --succinct --verbose tests/filecheck
	$(<D)/bin/pytest --quiet --numprocesses auto --maxprocesses 4 --dist worksteal -m "not long"

long: $(BUILD)/venv-test/ready  ## Run the few tests that are too slow for make test
	$(<D)/bin/pytest --quiet --numprocesses auto --maxprocesses 4 --dist worksteal -m long

lint: $(BUILD)/venv-test/ready  ## Run only ruff and basedpyright
	$(<D)/bin/ruff check .
	$(<D)/bin/ruff format --check .
	$(<D)/bin/basedpyright --pythonpath $(<D)/bin/python

models: $(BUILD)/venv-models/ready  ## Check whole models against ONNX Runtime and PyTorch (downloads them)
	$(<D)/bin/pytest tests/models

conformance: $(BUILD)/venv-test/ready  ## Run all of ONNX's operator tests, and rewrite the operator table
	$(<D)/bin/python tests/conformance/run.py

opinfo: $(BUILD)/venv-test/ready  ## Check PyTorch's samples of its operators against eager mode (ARGS=--help)
	$(<D)/bin/python tests/opinfo/run.py $(ARGS)

fuzz: export TWC_FUZZ_COUNT ?= 10000
fuzz: $(BUILD)/venv-test/ready  ## Run the random and mutation tests at length (TWC_FUZZ_COUNT=10000)
	$(<D)/bin/pytest --quiet --numprocesses auto --dist worksteal $$(grep -rl --include='test_*.py' TWC_FUZZ_COUNT tests)

rtl: $(BUILD)/venv-hardware/ready  ## Check the Verilog at length (needs Verilator and Icarus Verilog; TINY_MODELS=FOLDER)
	$(<D)/bin/pytest tests/rtl

ecp5: $(BUILD)/venv-hardware/ready  ## Place and route a small machine for an FPGA (ARGS=TARGET for another)
	$(<D)/bin/python tests/rtl/place_and_route.py $(ARGS)

area: $(BUILD)/venv-hardware/ready  ## Fit the area model to Yosys's synthesis, and check it (YOSYS=PROGRAM for a native one)
	$(<D)/bin/python tests/rtl/fit_area.py

search: $(BUILD)/venv-test/ready  ## Check that 40 trials of a search come within 5% of a sweep's best, on three grids
	$(<D)/bin/pytest --capture=no tests/search

bench: $(BUILD)/venv-bench/ready  ## Measure twc beside ONNX Runtime, OpenVINO, IREE and llama.cpp (downloads models)
	@$(<D)/bin/python -m pip uninstall --quiet --quiet --yes openvino-telemetry
	$(<D)/bin/python -m benchmarks $(ARGS)

release-check: $(BUILD)/venv-test/ready  ## Install from a wheel and from git; run the programs in earlier releases' docs
	$(<D)/bin/pytest tests/release

docs: $(BUILD)/venv-demo/ready  ## Rewrite the op reference from the dialects
	$(<D)/bin/python docs/generate_ops.py

clean:  ## Delete the virtual environments and all that was built
	rm -rf $(BUILD) dist twcompiler.egg-info

# llama.cpp is a fair peer only if it is built for this CPU, which takes cmake and a C++ compiler.
$(BUILD)/venv-bench/ready: export CMAKE_ARGS := -DGGML_NATIVE=ON -DLLAVA_BUILD=OFF
$(BUILD)/venv-bench/ready: export PIP_NO_BINARY := llama-cpp-python

# The part after "venv-" names an extra in pyproject.toml; the demo needs none.
.PRECIOUS: $(BUILD)/venv-%/ready
$(BUILD)/venv-%/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile --editable ".$(if $(filter-out demo,$*),[$*])"
	@touch $@
