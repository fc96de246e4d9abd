PYTHON ?= python3
UV ?= .tools/uv
EXTRAS ?= postgres,s3
BIN := .venv/bin
PACKAGES := pipelines assets serving evaluation models warehouse

COMMA := ,
# --inexact keeps the packages that another target, or the user, has installed.
SYNC := $(UV) sync --locked --inexact --compile-bytecode
EXTRA_OPTIONS := $(addprefix --extra=,$(subst $(COMMA), ,$(EXTRAS)))
# Empty when UV names another executable.
OWN_UV := $(filter .tools/uv,$(UV))

.PHONY: demo test test-quick lint install install-dev

demo: $(OWN_UV)
	$(SYNC) --no-dev
	$(BIN)/thawline run demo
	$(BIN)/thawline recommend demo --user someone-new -k 5

# Three processes, since tests often wait for a server or a schedule.
test: install-dev
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

test-quick: install-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal -m "not (pipeline or server or browser or slow)"

lint: install-dev .typing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: $(OWN_UV)
	$(SYNC) --no-dev $(EXTRA_OPTIONS)

install-dev: $(OWN_UV)
	$(SYNC) $(EXTRA_OPTIONS)

# Python starts outside the checkout: inside it, pyenv's shim fails unless pyenv has the version in .python-version.
.tools/uv: uv.lock
	cd / && $(PYTHON) - "$(CURDIR)/uv.lock" "$(CURDIR)/$@" < "$(CURDIR)/scripts/install_uv.py"

# mypy cannot follow setuptools' mapping of directories to subpackages, so it reads them through symbolic links.
.typing:
	mkdir -p .typing/thawline
	for package in $(PACKAGES); do ln -sfn ../../$$package .typing/thawline/$$package; done
