# Shortcuts for CMake's presets. PYTHON may name an interpreter that has TensorFlow 2.19 and pytest.
WITH_TENSORFLOW = RUNNEL=$(CURDIR)/build/runnel tools/tensorflow_python.sh

.PHONY: runnel all demo test interop clients bench bench-wide bench-kernels bench-ops bench-cores bench-sharing bench-optimizer bench-cluster bench-scale bench-ps bench-serving bench-growth bench-data deb wheel pages lint sanitize races fuzz aarch64 check-all configure clean

runnel: configure
	cmake --build build --target runnel runnel_tensorflow runnel_tensorflow_framework tensorflow_model_server

all: configure
	cmake --build build

demo: runnel
	mkdir -p build/demo
	build/runnel launch --ps 1 --workers 2 -- build/runnel train examples/digits/training.meta \
	  --init init --step train --steps 1000 --output loss --save build/demo/digits --trace build/demo/trace.json
	build/runnel run examples/digits/training.meta --checkpoint build/demo/digits \
	  --input images=examples/digits/images.npy --output digit

# The tests also cover --device hexagon, whose tools the program itself can do without.
test:
	tools/install_packages.sh hexagon
	tools/install_packages.sh test
	$(MAKE) all
	ctest --test-dir build --output-on-failure -j 2

interop: all
	$(WITH_TENSORFLOW) -m pytest tests/interop tests/product/test_manual.py

# Triton's published clients, against the model server.
clients: runnel
	[ -d build/clients ] || micromamba create -y -q -p $(CURDIR)/build/clients -c conda-forge python=3.12 pytest \
	  tritonclient grpcio protobuf geventhttpclient
	build/clients/bin/python -B -m pytest tests/interop/triton_client.py

bench: runnel
	$(WITH_TENSORFLOW) benchmarks/compare.py $(WORKLOADS)

bench-wide: runnel
	$(WITH_TENSORFLOW) benchmarks/wide.py $(WORKLOADS) $(FLAGS)

bench-kernels: runnel
	cmake --build build --target machine_limits
	$(WITH_TENSORFLOW) benchmarks/kernels.py $(FLAGS)

bench-ops: runnel
	$(WITH_TENSORFLOW) benchmarks/single_ops.py $(OPS)

bench-cores: runnel
	$(WITH_TENSORFLOW) benchmarks/many_cores.py $(WORKLOADS) $(FLAGS)

bench-sharing: runnel
	$(WITH_TENSORFLOW) benchmarks/shared_cores.py $(WORKLOADS) $(FLAGS)

bench-optimizer: runnel
	$(WITH_TENSORFLOW) benchmarks/optimizer.py

bench-cluster: runnel
	$(WITH_TENSORFLOW) benchmarks/two_tasks.py

bench-scale: runnel
	$(WITH_TENSORFLOW) benchmarks/scale.py $(FLAGS)

bench-data: runnel
	$(WITH_TENSORFLOW) benchmarks/input_pipelines.py

bench-ps: runnel
	$(WITH_TENSORFLOW) benchmarks/parameter_server.py $(FLAGS)

bench-serving: runnel
	$(WITH_TENSORFLOW) benchmarks/model_server.py $(PARTS)

bench-growth: runnel
	$(WITH_TENSORFLOW) benchmarks/growth.py

deb: runnel
	tools/install_packages.sh deb
	cpack --config build/CPackConfig.cmake

wheel: runnel
	tools/install_packages.sh wheel
	RUNNEL_BUILD_DIR=build python3 packaging/wheel_backend.py build

pages: all
	build/list_signatures --page > docs/reference/ops.md
	python3 tools/manual_page.py build/runnel > packaging/runnel.1
	python3 benchmarks/chart.py > docs/reference/speed.svg

lint: all
	tools/install_packages.sh lint
	tools/lint.sh $$(git ls-files)

sanitize races: configure
	cmake --preset $@
	cmake --build build-$@
	ctest --test-dir build-$@ --output-on-failure -j 2

# FUZZ_SECONDS is the time for each target, and FUZZ_TARGETS names some.
fuzz: all
	tools/install_packages.sh fuzz
	cmake --preset fuzz
	cmake --build build-fuzz --target fuzzers
	tools/fuzz.sh $(FUZZ_TARGETS)

aarch64:
	tools/install_packages.sh build
	tools/install_packages.sh aarch64
	tools/make_sysroot.sh build-aarch64/sysroot
	cmake --preset aarch64
	cmake --build build-aarch64
	ctest --test-dir build-aarch64 --output-on-failure -j 2 -R '^(api|c_api|ops_.*|fusion|formats)$$' -E ops_page

# The long runs repeat the tests in shuffled orders, which gives races time to show.
check-all: export CHAOS_FAULTS = 200
check-all: export SOAK_STEPS = 100000
check-all: test lint sanitize races aarch64 interop fuzz
	SLOW_TESTS=1 ctest --test-dir build --output-on-failure -R product
	GTEST_REPEAT=20 GTEST_SHUFFLE=1 GTEST_RANDOM_SEED=1 ctest --test-dir build --output-on-failure -j 2
	git rev-parse HEAD > .ci/linted

configure:
	tools/install_packages.sh build
	cmake --preset release $(CMAKE_FLAGS)

clean:
	rm -rf build build-sanitize build-races build-fuzz build-aarch64
