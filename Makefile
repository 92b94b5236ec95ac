PYTHON ?= python3
BIN := .venv/bin
# DeepSpeed looks for ninja on PATH.
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: install demo test lint bench

install: .venv/installed

# PaddleOCR pins an OpenCV that needs libGL. The headless build of the same version is laid over it.
.venv/installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[all,dev]'
	$(BIN)/python -m pip install --force-reinstall --no-deps opencv-contrib-python-headless==$$( \
		$(BIN)/python -c "from importlib.metadata import version; print(version('opencv-contrib-python'))")
	touch $@

demo: install
	$(BIN)/m3h demo

test: install
	$(BIN)/pytest

bench: install
	TQDM_DISABLE=1 HF_DATASETS_DISABLE_PROGRESS_BARS=1 TRANSFORMERS_VERBOSITY=error \
		$(BIN)/python -m benchmarks.speed $(FLAGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
