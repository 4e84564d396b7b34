PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
PROTOC := PATH=".venv/protoc/bin:$$PATH" python -m grpc_tools.protoc -Iproto
PROTO_OUT ?= .
WORKERS ?= 2
PYTEST := $(BIN)/pytest -q -n $(WORKERS) --dist loadfile

.PHONY: demo test test-quick programs lint bench bench-survey bench-faults bench-history bench-batch bench-models bench-policies bench-backtests starter-models proto

demo: .venv/installed
	$(BIN)/decision demo

test: .venv/installed-dev programs
	$(PYTEST)

# With one thread a process, because OpenMP's threads stall when they share a core.
test-quick: .venv/installed-dev
	OMP_NUM_THREADS=1 $(PYTEST) -m 'not external and not slow'

# PostgreSQL, Java, Node, Firefox and the other external programs that the tests run.
programs: .venv/programs/installed

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python -m deptry decision

bench: .venv/installed-dev programs
	$(BIN)/python -m benchmarks.speed

bench-survey: .venv/installed-dev programs
	$(BIN)/python -m benchmarks.survey

bench-faults: .venv/installed-dev programs
	$(BIN)/python -m benchmarks.faults
	$(BIN)/python -m benchmarks.neighbours

bench-history: .venv/installed-dev programs
	$(BIN)/python -m benchmarks.history
	$(BIN)/python -m benchmarks.handbook

bench-batch: .venv/installed-dev programs
	$(BIN)/python -m benchmarks.portfolio
	$(BIN)/python -m benchmarks.assignment

bench-models: .venv/installed-dev .venv/optbinning/installed
	$(BIN)/python -m benchmarks.models

bench-policies: .venv/installed-dev
	$(BIN)/python -m benchmarks.simulated_books
	$(BIN)/python -m benchmarks.lending_club

bench-backtests: .venv/installed-dev
	$(BIN)/python -m benchmarks.backtests

starter-models: .venv/installed
	$(BIN)/python -m decision.demo.starter_models policies

# OptBinning needs an older protobuf than the service, so it gets an environment of its own.
.venv/optbinning/installed:
	$(PYTHON) -m venv .venv/optbinning
	.venv/optbinning/bin/pip install --quiet optbinning==1.0.0 'ortools<10' pyarrow
	touch $@

proto: .venv/installed-dev .venv/protoc/installed
	$(PROTOC) --python_out=$(PROTO_OUT) --grpc_python_out=$(PROTO_OUT) \
		--mypy_out=quiet:$(PROTO_OUT) --mypy_grpc_out=quiet:$(PROTO_OUT) proto/decision/v1/decision.proto
	$(PROTOC) --python_out=$(PROTO_OUT) --mypy_out=quiet:$(PROTO_OUT) proto/decision/inference/v1/inference.proto
	$(PROTOC) --include_source_info -o.venv/api.pb proto/decision/v1/decision.proto
	$(BIN)/python -P proto/openapi.py .venv/api.pb $(PROTO_OUT)/decision/v1/openapi.json

# Generated code refuses a protobuf or a grpcio that is older than its generator. So the generator has an environment
# of its own, where it is as old as pyproject.toml allows.
.venv/protoc/installed: proto/requirements.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=...")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable '.[dev]'
	touch $@

.venv/programs/installed: tests/install_programs.py | .venv/installed-dev
	$(BIN)/python -m tests.install_programs
	touch $@
