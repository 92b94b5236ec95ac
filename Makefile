PYTHON ?= python3
BIN := .venv/bin
# DeepSpeed looks for ninja on PATH.
export PATH := $(CURDIR)/$(BIN):$(PATH)

# Where torch comes from. It is empty where PyPI's build suits the GPU, or there is none.
TORCH_INDEX ?= $(shell $(PYTHON) m3h_local/runtime/gpu/driver.py)
TORCH := 'torch==2.14.*' 'torchvision==0.29.*'

.PHONY: another-torch install demo test test-all lint bench

install: .venv/installed

# Builds for CUDA 12 and 13 overwrite each other's libraries, so another torch gets a new environment.
ifneq ($(origin TORCH_INDEX),file)
ifneq ($(TORCH_INDEX),$(shell cat .venv/torch-index 2>/dev/null))
.venv/torch-index: another-torch
endif
endif
.venv/torch-index:
	$(PYTHON) -m venv $(if $(TORCH_INDEX)$(wildcard $@),--clear) .venv
	$(if $(TORCH_INDEX),$(BIN)/python -m pip install --index-url '$(TORCH_INDEX)' $(TORCH))
	echo '$(TORCH_INDEX)' > $@

# PaddleOCR pins an OpenCV that needs libGL. The headless build of the same version is laid over it.
.venv/installed: pyproject.toml .venv/torch-index
	$(BIN)/python -m pip install --editable '.[all,dev]'
	$(BIN)/python -m pip install --force-reinstall --no-deps opencv-contrib-python-headless==$$( \
		$(BIN)/python -c "from importlib.metadata import version; print(version('opencv-contrib-python'))")
	touch $@

demo: install
	$(BIN)/m3h demo

# Two workers with a thread each: the tests' models are too small to use more.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

test: install
	$(PYTEST) -m 'not slow' $(FLAGS)

test-all: install
	$(PYTEST) $(FLAGS)

bench: install
	TQDM_DISABLE=1 HF_DATASETS_DISABLE_PROGRESS_BARS=1 TRANSFORMERS_VERBOSITY=error \
		$(BIN)/python -m benchmarks.speed $(FLAGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
