# Each target sets up what it needs. `demo` and `test` need only Python 3.11+ and Rust; docs/architecture.md lists the others.

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
TORCH := .venv-torch
STAND_IN := --manifest-path tests/cuda/stand_in/Cargo.toml --target-dir target/stand-in
CROSS := scripts/ports/cross.sh
WASM := --manifest-path examples/wasm/Cargo.toml

# One interpreter for every build, so that cargo never rebuilds PyO3 for another.
export PYO3_PYTHON := $(abspath $(BIN)/python)
export PIP_DISABLE_PIP_VERSION_CHECK := 1

.PHONY: demo test test-cuda lint format test-interop test-burn test-faults test-packages test-valgrind fuzz
.PHONY: check-ports test-arm test-windows test-embedded pin-rust-api bench bench-host bench-burn build release
.PHONY: wheels test-wheels

demo:
	@PYTHON="$(PYTHON)" scripts/demo.sh

test: build $(VENV)/dev.stamp
	cargo test --locked
	$(BIN)/python -m pytest
	$(MAKE) test-cuda

# The tests of GPU transfers: against a stand-in driver, and then on a real GPU if there is one.
test-cuda: build $(VENV)/dev.stamp
ifeq ($(shell uname),Linux)
	cargo build --locked $(STAND_IN)
	ln -sf libcuda.so target/stand-in/debug/libcuda.so.1
	STAND_IN_DEVICES=2 LD_LIBRARY_PATH="$(abspath target/stand-in/debug)" $(BIN)/python -m pytest tests/cuda
endif
	$(BIN)/python -c 'import fatwood; exit(fatwood.cuda.is_available())' || $(BIN)/python -m pytest tests/cuda

lint: build $(VENV)/dev.stamp $(VENV)/wasm.stamp
	$(BIN)/python scripts/check_layers.py
	cargo fmt --check
	cargo fmt --check $(WASM)
	rustfmt --check --edition 2024 $(TEST_CRATES)
	cargo clippy --locked --all-targets -- -D warnings
	cargo clippy --locked --all-targets --features python -- -D warnings
	cargo clippy --locked --no-default-features --features std -- -D warnings
	cargo clippy --locked --no-default-features -- -D warnings
	cargo clippy --locked $(WASM) --target-dir target -- -D warnings -C panic=abort
	cargo clippy --locked $(STAND_IN) -- -D warnings
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --ignore-disjoint-bases --allowlist scripts/stubtest-allowlist.txt fatwood._native
	$(BIN)/python -m pytest tests/scripts
	$(BIN)/python scripts/rust_api.py

format: $(VENV)/dev.stamp
	cargo fmt
	cargo fmt $(WASM)
	rustfmt --edition 2024 $(TEST_CRATES)
	$(BIN)/ruff format

# Adds the crate's new public items to tests/golden/rust-api.txt, which `make lint` compares it with.
pin-rust-api:
	$(PYTHON) scripts/rust_api.py --append

# The tests that compare with torch.
test-interop: build $(TORCH)/dev.stamp
	PYTHONPATH=python $(TORCH)/bin/python -m pytest tests/interop

# The tests against the real burn-store.
test-burn:
	cargo test --locked --manifest-path tests/burn/interop/Cargo.toml

# The crate without `std`: built for a microcontroller, and run in WebAssembly. It fetches those targets if need be.
test-embedded: $(VENV)/wasm.stamp
	$(CROSS) thumbv7em-none-eabihf cargo build --locked --lib --no-default-features
	$(CROSS) wasm32-unknown-unknown cargo build --locked $(WASM)
	$(BIN)/python examples/wasm/run.py target/cross/wasm32-unknown-unknown/debug/fatwood_wasm.wasm
	cargo test --locked --lib --no-default-features --features std cuda::
	$(DEPENDENCIES) | grep '^cudarc '
	crates=$$($(DEPENDENCIES) --no-default-features --features std) && ! echo "$$crates" | grep '^cudarc '

# Type-checks the code that only other systems compile.
check-ports:
	for target in x86_64-pc-windows-msvc aarch64-apple-darwin aarch64-unknown-linux-gnu; do \
		$(CROSS) $$target cargo rustc --locked --lib --features python --profile check -- -D warnings || exit; \
	done

# The Python tests for Linux on Arm under qemu, and for Windows under Wine. ARGS go to pytest.
test-arm test-windows: $(VENV)/build.stamp
	scripts/ports/test-emulated.sh $(@:test-%=%) $(ARGS)

# The long versions of the tests that kill, race and mutate.
test-faults: build $(VENV)/dev.stamp $(TORCH)/dev.stamp
	FAULTS=long $(BIN)/python -m pytest tests/python/faults
	FAULTS=long PYTHONPATH=python $(TORCH)/bin/python -m pytest tests/interop/checkpoints/test_resuming.py

test-packages: $(VENV)/build.stamp $(TORCH)/dev.stamp
	scripts/check-packages.sh

# The wheels for Linux, and the sdist, in target/dist.
wheels: $(VENV)/zig.stamp
	for libc in gnu musl; do for processor in x86_64 aarch64; do \
		scripts/ports/build-wheel.sh $$processor $$libc || exit; \
	done; done
	$(BIN)/maturin sdist --out target/dist

# Installs what `make wheels` left in target/dist, and runs it. ARGS choose among the script's cases.
test-wheels: $(VENV)/build.stamp
	scripts/ports/test-wheels.sh $(ARGS)

test-valgrind:
	env CARGO_TARGET_$(shell rustc --print host-tuple | tr a-z- A-Z_)_RUNNER='valgrind --quiet --error-exitcode=1' \
		cargo test --locked --lib --tests

# Fuzzes from each parser's seeds for FUZZ_SECONDS, with AddressSanitizer. It needs a C++ compiler.
FUZZ_SECONDS ?= 600
PARSERS ?= burnpack safetensors pickle torchscript distributed numpy gguf onnx shards
FUZZ := RUSTC_BOOTSTRAP=1 FUZZ_SHARDS="$(abspath target/fuzz/files)" target/tools/bin/cargo-fuzz
fuzz: $(addprefix fuzz-,$(PARSERS))

fuzz-%: target/fuzz/files target/tools/bin/cargo-fuzz
	$(FUZZ) run --fuzz-dir tests/fuzz --target-dir target/fuzz/build --debug-assertions checkpoint target/fuzz/$* -- \
		-max_total_time=$(FUZZ_SECONDS) -timeout=10 -rss_limit_mb=2048 -artifact_prefix=target/fuzz/$*-

target/fuzz/files: tests/python/support/seeds.py | build $(VENV)/dev.stamp
	PYTHONPATH=tests/python $(BIN)/python -m support.seeds target/fuzz

target/tools/bin/cargo-fuzz:
	cargo install --quiet --locked --debug --root target/tools cargo-fuzz

bench: release $(TORCH)/dev.stamp
	$(TORCH)/bin/python -m compileall -q python examples
	PYTHONPATH=python:examples:tests/python $(TORCH)/bin/python -m benches $(ARGS)

# The host's part of a load onto a GPU, against a driver that does nothing.
bench-host: release
	cargo build --locked --release $(STAND_IN)
	$(BIN)/python -m benches.host --driver target/stand-in/release/libcuda.so $(ARGS)

bench-burn: release $(TORCH)/dev.stamp
	mkdir -p target/bench-burn
	PYTHONPATH=python $(TORCH)/bin/python -m benches.export target/bench-burn/gpt2.bpk
	cargo run --locked --release --manifest-path tests/burn/interop/Cargo.toml --example bench target/bench-burn/gpt2.bpk

build: PROFILE := quick
release: PROFILE := release
build release: $(VENV)/build.stamp
	VIRTUAL_ENV="$(abspath $(VENV))" env -u CONDA_PREFIX $(BIN)/maturin develop --quiet --locked --profile $(PROFILE)

TEST_CRATES = $(shell find tests/burn tests/cuda tests/fuzz -name '*.rs' -not -path '*/target/*')
DEPENDENCIES := cargo tree --locked --edges no-dev --prefix none

$(VENV)/build.stamp: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet 'maturin>=1.9,<2'
	touch $@

$(VENV)/dev.stamp: tests/requirements.txt scripts/lint-requirements.txt $(VENV)/build.stamp
	$(BIN)/pip install --quiet -r tests/requirements.txt -r scripts/lint-requirements.txt
	touch $@

$(VENV)/zig.stamp: $(VENV)/build.stamp
	$(BIN)/pip install --quiet 'ziglang==0.15.*'
	touch $@

$(VENV)/wasm.stamp: examples/wasm/requirements.txt $(VENV)/build.stamp
	$(BIN)/pip install --quiet -r $<
	touch $@

$(TORCH)/dev.stamp: $(addsuffix /requirements.txt,tests tests/interop benches examples)
	scripts/torch-env.sh $(TORCH)
	$(TORCH)/bin/python -m pip install --quiet $(addprefix -r ,$^)
	touch $@
