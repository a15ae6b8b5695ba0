# `make count INPUT=<photos>` and `make test` each install what they need, inside this folder.
PYTHON ?= python$(shell cat .python-version)
OUT ?= results
BIN := .venv/bin

.PHONY: count install test lint

# Values reach the command through the environment, so that spaces and quotes in a path stay text.
count: export HEADCOUNT_INPUT = $(value INPUT)
count: export HEADCOUNT_OUT = $(value OUT)
count: install
	@test -n "$$HEADCOUNT_INPUT" || { echo "Usage: make count INPUT=<photo, video, folder or s3://...> [OUT=results]"; exit 2; }
	@$(BIN)/cli count "$$HEADCOUNT_INPUT" --out "$$HEADCOUNT_OUT"

install: .venv/installed

.venv/installed: pyproject.toml .python-version
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# The tests' S3 server. MinIO's maintained builds are on conda-forge.
.tools/bin/minio:
	@conda=$$(command -v micromamba || command -v mamba || command -v conda) \
		|| { echo "The tests need micromamba, mamba or conda on PATH, to install MinIO."; exit 1; }; \
	"$$conda" create --yes --quiet --prefix "$(CURDIR)/.tools" --override-channels --channel conda-forge minio-server

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

test: lint .tools/bin/minio
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder --durations 15
