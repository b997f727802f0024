PYTHON ?= python3
BIN := .venv/bin
RUNNABLE := .venv/runnable
INSTALLED := .venv/installed
NEWER := .venv/transformers5
CLIENTS := .venv/clients
CUDA := .venv/cuda
BASELINE := runs/a23707c

.PHONY: demo test test-thorough test-slow test-install test-floors lint docs site benchmark prepare-accelerator check-accelerator check-compiled

demo: $(RUNNABLE)
	@$(BIN)/python experiments/demo.py

test: $(INSTALLED)
	$(BIN)/pytest -n 2

test-thorough: $(INSTALLED)
	$(BIN)/pytest -n 2 -m '(thorough or hypothesis) and not slow' --hypothesis-profile thorough
	PYTHONPATH=$(NEWER) $(BIN)/pytest -n 2 tests/models/test_hub.py tests/models/test_tokenizers.py \
		tests/core/lm/test_families.py -k 'not every_method'

test-slow: $(INSTALLED) $(CLIENTS)/installed
	$(BIN)/pytest -m slow

test-install:
	bash tests/install.sh

test-floors:
	bash tests/install.sh floors

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(INSTALLED)
	$(BIN)/python -m jaxctrl.cli.reference

site: $(INSTALLED)
	rm -rf build/site
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . build/site
	cp build/site/README.html build/site/index.html

benchmark: $(INSTALLED) $(BASELINE)
	$(BIN)/pip install --quiet -c constraints.txt ctranslate2
	$(BIN)/pytest -q -m '' tests/benchmarks
	$(BIN)/python -m benchmarks --targets --rounds 3 --seconds 5 --model gpt2-medium
	$(BIN)/python -m benchmarks.steps --baseline $(BASELINE)

prepare-accelerator: $(INSTALLED)
	$(BIN)/python -m benchmarks.check --prepare

check-accelerator:
	$(BIN)/python -m benchmarks.check

check-compiled: $(CUDA)/installed
	PYTHONPATH=$(CUDA) PATH="$(CUDA)/nvidia/cu13/bin:$$PATH" USE_TORCH=0 $(BIN)/python -m benchmarks.compiled $(FLAGS)

$(CUDA)/installed: $(RUNNABLE)
	$(BIN)/pip install --quiet --no-compile --no-deps --upgrade --target $(CUDA) -c constraints.txt \
		jax-cuda13-pjrt jax-cuda13-plugin nvidia-cuda-nvcc
	@touch $@

$(CLIENTS)/installed: tests/serving/clients/requirements.txt
	$(PYTHON) -m venv $(CLIENTS)
	$(CLIENTS)/bin/pip install --quiet -r $<
	@touch $@

$(BASELINE):
	mkdir -p $(BASELINE)
	git archive $(notdir $(BASELINE)) | tar -x -C $(BASELINE)

$(RUNNABLE): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("jaxctrl needs Python 3.11 or later: run make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e .
	@touch $@

$(INSTALLED): $(RUNNABLE)
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev,docs,serve,torch]'
	$(BIN)/pip install --quiet --no-compile --upgrade --target $(NEWER) 'transformers>=5'
	@touch $@
