# Each target does all of its own set-up, in .venv and build. CONTRIBUTING.md describes them.

PYTHON ?= python3
export PYTHON
export PATH := $(CURDIR)/.venv/bin:$(CURDIR)/build/go/bin:$(PATH)
export GOTOOLCHAIN := local
export CGO_ENABLED := 1
export CC := cc
# All builds, and the tests, share the GPU kernels that nvcc has compiled, and their object files.
export TW_FATBIN_CACHE := $(CURDIR)/build/fatbins
export CCACHE_DIR ?= $(CURDIR)/build/ccache
# ccache needs this to cache what is compiled with a precompiled header.
export CCACHE_SLOPPINESS := pch_defines,time_macros,include_file_ctime,include_file_mtime
# A miss then costs no run of the preprocessor.
export CCACHE_DEPEND := 1

# Through env, since make itself searches the PATH that it started with, and ninja can't use make's jobserver.
RUN := env -u MAKEFLAGS
PIP := $(RUN) pip install --quiet --no-compile
CORES := $(shell nproc)
# Each core has one process of pytest, so torch starts no threads or compilers beside them.
PYTEST = $(RUN) OMP_NUM_THREADS=1 TORCHINDUCTOR_COMPILE_THREADS=1 $(TEST_PYTHON) -m pytest -q \
  -n $(CORES) --dist worksteal
TEST_PYTHON := python
MESON_TEST := $(RUN) meson test --print-errorlogs
C_FILES := $(shell find include libtw python bindings tests examples benchmarks -type f -name '*.[ch]' -o -name '*.cpp')
GO_MODULES := $(dir $(shell find bindings tests examples -name go.mod))

INSTRUMENTED := -Dbuildtype=custom -Doptimization=1 -Ddebug=false -Db_lundef=false -Dwerror=true
STRICT := -g1 -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS

.PHONY: demo check test test-long lint format test-python test-sanitized test-threads fuzz bench
.PHONY: test-oldest-torch test-native test-mutations gpu-check gpu-wheels clean libtw libtw-sanitized test-tools

demo: libtw
	$(RUN) tw inspect examples/digits/model.pt2
	@echo
	$(RUN) python examples/digits/demo.py

# Rebuilds what has changed, and tests one area, which is any folder of tests. Without an AREA, it
# lists the areas.
TEST_FOLDERS := $(sort $(patsubst %/,%,$(dir $(shell find tests -name 'test_*.py'))))
AREAS := $(sort $(filter-out tests,$(subst /, ,$(TEST_FOLDERS))))
check:
	$(if $(filter $(AREA),$(AREAS)),,$(error usage: make check AREA=NAME, with one of: $(AREAS)))
	@$(MAKE) --no-print-directory test-tools
	$(MESON_TEST) -C build/wheel --quiet --suite $(AREA)
	$(PYTEST) $$(find tests -type d -name $(AREA) -not -path 'tests/support/*')

# Downloads and linters each use one core at most, so they run beside the instrumented builds.
test:
	@$(MAKE) --no-print-directory --output-sync -j3 lint test-mutations test-native test-threads
	@$(MAKE) --no-print-directory -j1 test-python test-sanitized test-oldest-torch

# The sweeps that add little to each run, and the native tests in full on an optimized build. That build
# has no precompiled header, which hides some warnings.
test-long: test-tools test-threads fuzz
	test -f build/long/build.ninja || meson setup build/long -Dtests=true -Dwerror=true -Db_pch=false
	$(MESON_TEST) -C build/long
	$(PYTEST) -m long
	@$(MAKE) --no-print-directory test-oldest-torch OLDEST_LEAVES_OUT=long

lint: test-tools
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	$(RUN) python scripts/check_imports.py
	$(RUN) python scripts/check_includes.py
	@$(RUN) clang-format --dry-run --Werror $(C_FILES)
	$(RUN) gofmt -d $(GO_MODULES) | (! grep .)
	export PKG_CONFIG_PATH=$$(tw config --pkgconfigdir); \
	for module in $(GO_MODULES); do (cd $$module && go vet ./...) || exit; done

format: test-tools
	$(RUN) ruff format
	@$(RUN) clang-format -i $(C_FILES)
	$(RUN) gofmt -w $(GO_MODULES)

# pytest also drives the C and Go tests, the examples, the docs and the packaging.
test-python: test-tools
	$(PYTEST)

# What depends on torch's release, again on the oldest one that is supported.
test-oldest-torch: TEST_PYTHON := build/oldest-torch/bin/python
# conda-forge's torch.compile finds its headers through this variable.
test-oldest-torch: export CONDA_PREFIX := $(CURDIR)/build/oldest-torch
OLDEST_LEAVES_OUT := builds or long
test-oldest-torch: test-tools
	if scripts/require oldest-torch; then \
	  $(PYTEST) -m 'not ($(OLDEST_LEAVES_OUT) or newest_torch)' $(addprefix tests/,batch optim utils vision profiler) \
	    tests/bindings/test_tracing.py tests/tensor/test_tensor.py; \
	else echo "The tests on the oldest torch are skipped."; fi

libtw-sanitized: .venv/.build-group
	test -f build/sanitized/build.ninja || meson setup build/sanitized $(INSTRUMENTED) -Dtests=true \
	  -Db_sanitize=address,undefined -Dc_args=-g1 -Dcpp_args='$(STRICT)'
	$(RUN) ninja --quiet -C build/sanitized

test-native: libtw-sanitized
	$(MESON_TEST) -C build/sanitized

# The fuzzer's checks, on blind mutations of its seeds. They follow the native tests, whose build they share.
test-mutations: test-tools test-native
	$(RUN) ninja --quiet -C build/sanitized tests/native/mutate_seeds
	rm -rf build/sanitized/seeds && python tests/fuzz/make_seeds.py build/sanitized/seeds
	cd build/sanitized && ASAN_OPTIONS=hard_rss_limit_mb=4096 tests/native/mutate_seeds seeds 30000

# The Python tests again, over the libtw with ASan and UBSan that the native tests use.
test-sanitized: test-tools libtw-sanitized
	LD_PRELOAD="$$(cc -print-file-name=libasan.so) $$(cc -print-file-name=libstdc++.so)" \
	  LD_LIBRARY_PATH=$(CURDIR)/build/sanitized/libtw \
	  ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
	  $(PYTEST) -m 'not (builds or pure or long)' --capture=sys

test-threads: .venv/.build-group
	test -f build/threads/build.ninja || meson setup build/threads $(INSTRUMENTED) -Dtests=true \
	  -Db_sanitize=thread -Dcuda=disabled -Dcpp_args=-g1
	$(MESON_TEST) -C build/threads test_sharing test_threads

# A short, seeded run by default. For a long one: make fuzz FUZZ=-max_total_time=1800
FUZZ ?= -seed=1 -runs=30000
fuzz: test-tools
	@scripts/require fuzz
	test -f build/fuzz/build.ninja || CC=$$(scripts/find-clang) CXX=$$(scripts/find-clang | sed s/clang/clang++/) \
	  meson setup build/fuzz $(INSTRUMENTED) -Dfuzz=true -Db_sanitize=address,undefined -Dcuda=disabled \
	  -Dcpp_args='-fsanitize=fuzzer-no-link $(STRICT)'
	$(RUN) ninja --quiet -C build/fuzz tests/fuzz/fuzz_reader
	rm -rf build/fuzz/corpus && python tests/fuzz/make_seeds.py build/fuzz/corpus
	cd build/fuzz && tests/fuzz/fuzz_reader -verbosity=0 -print_final_stats=1 -max_len=12000 \
	  -timeout=20 -rss_limit_mb=4096 $(FUZZ) corpus

bench: test-tools
	$(RUN) python benchmarks/checkpoints.py
	$(RUN) python benchmarks/scale.py
	$(RUN) python benchmarks/values.py
	$(RUN) python benchmarks/gemm.py --plot build/gemm.svg
	$(RUN) python benchmarks/sharing.py
	$(PIP) --group bench
	$(RUN) python benchmarks/models.py
	$(RUN) python benchmarks/batch.py
	$(RUN) python benchmarks/optimizers.py
	$(RUN) python benchmarks/optimizers_digits.py --plot build/optimizers.svg
	$(RUN) python benchmarks/profiler.py

.PHONY: bench-generation
bench-generation: test-tools
	CMAKE_ARGS=-DGGML_NATIVE=ON $(PIP) --no-binary llama-cpp-python --group bench-generation
	$(RUN) python benchmarks/generation.py
	$(RUN) python benchmarks/quantized_accuracy.py

# These two run beside torchvision, whose environment takes about 6 GB.
.PHONY: bench-operators record-torchvision
bench-operators: build/torchvision/.libtw
	build/torchvision/bin/python benchmarks/operators.py

record-torchvision: build/torchvision/.libtw
	build/torchvision/bin/python tests/vision/record_torchvision.py

build/torchvision/.libtw: libtw
	test -x build/torchvision/bin/python || $(PYTHON) -m venv build/torchvision
	$(RUN) pip --python build/torchvision install --quiet --group torchvision .
	@touch $@

# The files of a release, for x86-64 and aarch64. docs/install.md lists them.
.PHONY: dist test-dist test-free-threaded
RELEASE_PYTHON := build/release/compilers/bin/python
dist:
	@scripts/require release
	$(RELEASE_PYTHON) -m pip install --quiet --no-compile --root-user-action=ignore --group release
	$(RUN) PYTHONPATH=scripts $(RELEASE_PYTHON) -m release

test-dist: dist test-tools
	$(PYTEST) -m long tests/project/test_release.py

# The tests that need no torch, on a package that is built from the sdist, with the GIL off. The build's
# folder is as deep as build/wheel, so that ccache has all of libtw's objects.
FREE_THREADED := build/free-threaded/bin/python
test-free-threaded: TEST_PYTHON := $(FREE_THREADED)
test-free-threaded: libtw
	@scripts/require free-threaded
	$(RUN) PYTHONPATH=scripts python -c 'import build_backend; \
	  build_backend.build_sdist("build/free-threaded", {"build-dir": "build/free-threaded/sdist"})'
	$(FREE_THREADED) -m pip install --quiet --root-user-action=ignore --group test-without-torch \
	  -Cbuild-dir=build/wheel build/free-threaded/libtw-$$(tw --version | cut -d' ' -f2).tar.gz
	$(PYTEST) -p support.without_torch -m 'not (builds or long)'

# The quantizers ask for conflicting releases of torch, so they get none of their dependencies.
.PHONY: record-quantizers
record-quantizers: test-tools
	for group in quantizers earlier-quantizers; do \
	  $(PIP) --upgrade --no-deps --no-build-isolation --target build/$$group --group $$group && \
	  PYTHONPATH=build/$$group python -P tests/support/record_quantizers.py $$group || exit; \
	done

# Tests and the benchmark on a real GPU, with the packages that $(PYTHON) has and no network.
gpu-check:
	@scripts/gpu-check

# cffi, for a machine with that version of Python which lacks both it and a network.
GPU_PYTHON ?= 3.12
gpu-wheels:
	$(PYTHON) -m pip download --quiet --only-binary=:all: --python-version $(GPU_PYTHON) -d build/gpu-wheels cffi

clean:
	rm -rf .venv build dist

test-tools: libtw .venv/.test-group
	@scripts/require test
	@scripts/require aarch64 || echo "The tests for aarch64 will be skipped."
	@scripts/require browser || echo "The tests of pages will be skipped."

libtw: build/wheel/.installed
	@$(RUN) ninja --quiet -C build/wheel
	@scripts/link-package

.venv/.build-group: pyproject.toml
	@scripts/require build
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	$(PIP) 'pip>=25.1'
	$(PIP) --group build
	@touch $@

.venv/.test-group: .venv/.build-group | build/wheel/.installed
	$(PIP) --group test
	$(PIP) --no-deps --group cuda-checks
	@touch $@

# These are the sources of what pip installs and scripts/link-package leaves alone.
build/wheel/.installed: .venv/.build-group meson.build python/meson.build include/tw.h $(wildcard libtw/install/* python/native/*)
	@echo "Building libtw, which takes about seven minutes on two cores the first time."
	$(PIP) --no-build-isolation -Cbuild-dir=build/wheel -Csetup-args=-Dtests=true .
	@touch $@
