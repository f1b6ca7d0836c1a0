# `gpu` where there is an NVIDIA driver, else `cpu`. `EXTRA=faiss-cpu` installs no local engine.
EXTRA ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo gpu || echo cpu)
PYTHON ?= python3
CONFIG ?= configs/dev.yaml
UV := .tools/bin/uv
INSTALLED := .venv/.installed-$(EXTRA)

.PHONY: install run test lint redis constraints

install: $(INSTALLED) redis

run: install
	@exec .venv/bin/warmfront up $(CONFIG)

test: install
	.venv/bin/pytest $(ARGS)

lint: $(INSTALLED)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

$(UV): constraints/tools.txt
	$(PYTHON) -m pip install --quiet --upgrade --target .tools -c constraints/tools.txt uv 2>/dev/null \
	  || { $(PYTHON) -m venv .tools && .tools/bin/pip install --quiet -c constraints/tools.txt uv; }
	@touch $@

$(INSTALLED): $(UV) pyproject.toml constraints/$(EXTRA).txt
	@test -x .venv/bin/python || $(UV) venv --quiet .venv
	@rm -f .venv/.installed-*
	$(UV) pip install --python .venv --exact --compile-bytecode -c constraints/$(EXTRA).txt -e '.[$(EXTRA),dev]'
	@touch $@

redis:
	@sh scripts/system_packages.sh

# Pins the newest versions that fit; delete a file first to upgrade it.
constraints: $(UV)
	for extra in gpu cpu faiss-cpu; do \
	  $(UV) pip compile --quiet pyproject.toml --extra $$extra --extra dev --python-version 3.11 \
	    --no-header --no-annotate -o constraints/$$extra.txt || exit; \
	done
