PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint setup

# The main job on the bundled news, and its report.
demo: setup
	$(BIN)/lm_eval --tasks news_demo_causal --model hf-causal --log_samples --output_path runs/demo
	$(BIN)/lm-eval-causal report runs/demo --output report.html

test: setup
	$(BIN)/pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@
