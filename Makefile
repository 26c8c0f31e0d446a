PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint setup

# The main job for two small models on the bundled news, the checks and lost points of a third, and a report of all.
demo: setup
	rm -rf runs/demo
	for model in EleutherAI/pythia-70m google/flan-t5-small; do \
	  $(BIN)/lm_eval --tasks news_demo_causal --model hf-causal --model_args pretrained=$$model \
	    --log_samples --output_path runs/demo/news || exit; \
	done
	$(BIN)/lm_eval --tasks choice_demo_causal,answers_demo_causal --model hf-causal --apply_chat_template \
	  --model_args pretrained=HuggingFaceTB/SmolLM2-135M-Instruct --log_samples --output_path runs/demo/choices
	$(BIN)/lm-eval-causal leaderboard runs/demo/news
	$(BIN)/lm-eval-causal leaderboard runs/demo/choices
	$(BIN)/lm-eval-causal report runs/demo --output report.html

# The tests' models are tiny, so two processes gain more than two threads would.
test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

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
