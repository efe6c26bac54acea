PYTHON ?= python3
BIN := .venv/bin
GENERATOR := .venv-proto/bin
CONTRACT := proto --path proto/loglip --path proto/loglip_core/v1/space.proto --path proto/loglip_core/v1/spec.proto \
	--path proto/loglip_core/v1/checkpoint.proto --exclude-source-info --output -

# The tests start hundreds of processes, which would each compile loglip again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-external test-all test-docs test-pythons lint proto check-proto contract quality papers speed soak

demo: .venv/demo.installed
	$(BIN)/python examples/demo.py

test: .venv/test.installed
	$(BIN)/pytest -n 2 -m "not external"

# Many of these tests wait for a timer or another process, so there are more workers than cores.
test-external: .venv/test.installed
	$(BIN)/pytest -n 3 -m external

test-all: test test-external

# Runs every example in the docs, including the benchmarks, which take hours.
test-docs: .venv/test.installed
	SLOW_DOCS=1 $(BIN)/pytest --timeout 0 tests/test_docs.py

# Installs loglip on the oldest supported Python, with the oldest supported protobuf and gRPC, and on the newest Python
# in conda-forge. Needs micromamba.
test-pythons:
	$(call run_smoke_test,.venv-oldest,python=3.11,$(OLDEST_REQUIREMENTS))
	$(call run_smoke_test,.venv-newest,python)

# The lower bounds of protobuf and gRPC in pyproject.toml, as pins such as "protobuf==5.29.*".
OLDEST_REQUIREMENTS = $(shell sed -nE 's/^ *"((protobuf|grpcio[a-z-]*)>=([0-9.]+))",$$/"\2==\3.*"/p' pyproject.toml)

# Arguments: the environment's directory, the conda specification of Python, and additional pip requirements.
define run_smoke_test
rm -rf $(1)
micromamba create --yes --quiet --prefix "$(CURDIR)/$(1)" --override-channels -c conda-forge $(2) pip
$(1)/bin/python -I -m pip install --quiet --root-user-action ignore --no-compile --only-binary :all: . $(3)
$(1)/bin/python -I tests/compatibility/smoke.py
$(1)/bin/python -I tests/compatibility/default_names.py
endef

lint: .venv/lint.installed $(GENERATOR)/buf
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(GENERATOR)/buf lint proto

proto: $(GENERATOR)/buf
	PATH="$(GENERATOR):$$PATH" python -m grpc_tools.protoc -I proto \
		--python_out=. --mypy_out=quiet:. proto/loglip_core/v1/*.proto
	PATH="$(GENERATOR):$$PATH" python -m grpc_tools.protoc -I proto \
		--python_out=client --grpc_python_out=client --mypy_out=quiet:client proto/loglip/v1/*.proto

# The generated code is current, and the contract still suits every client of the one in proto/contract.binpb.
check-proto: proto
	git diff --exit-code --stat -- '*_pb2*'
	test -z "$$(git ls-files --others --exclude-standard -- '*_pb2*')"
	$(GENERATOR)/buf build $(CONTRACT) | $(GENERATOR)/buf breaking - --config proto/buf.yaml --against proto/contract.binpb

# Run at each release, so that what it added is guarded too.
contract: $(GENERATOR)/buf
	$(GENERATOR)/buf build $(CONTRACT) > proto/contract.binpb

# Reruns only loglip; the peers' results are stored. See docs/benchmarks/quality.md.
quality: .venv-quality/installed
	OMP_NUM_THREADS=1 .venv-quality/bin/python -m benchmarks.quality --again loglip --again own-seeds --again logli

speed: .venv-speed/installed
	.venv-speed/bin/python -m benchmarks.speed

soak: .venv/test.installed
	$(BIN)/python -m benchmarks.soak

.venv-speed/installed: benchmarks/speed/requirements.txt
	$(PYTHON) -m venv .venv-speed
	.venv-speed/bin/pip install --quiet --requirement $< --editable ".[postgres,prometheus]"
	touch $@

.venv-quality/installed: benchmarks/quality/requirements.txt
	$(PYTHON) -m venv .venv-quality
	.venv-quality/bin/pip install --quiet --requirement $< --editable .
	touch $@

# Reruns every experiment of the papers. See docs/benchmarks/experiments.md.
papers: .venv/plots.installed
	$(BIN)/pip install --quiet PyXAB==0.3.0
	OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks.papers --again all

# Most modules of the dependencies are never imported, so they are not compiled in advance.
.venv/%.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable ".[$*]"
	touch $@

# Generated code demands a runtime as new as its generator, so the generator is old, and kept apart.
$(GENERATOR)/buf:
	$(PYTHON) -m venv .venv-proto
	$(GENERATOR)/pip install --quiet grpcio-tools==1.71.2 mypy-protobuf==3.6.0 buf-bin
