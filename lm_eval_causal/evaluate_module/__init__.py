"""Where Hugging Face `evaluate` finds our module: `evaluate.load(lm_eval_causal.EVALUATE_MODULE)`."""

from pathlib import Path

EVALUATE_MODULE = str(Path(__file__).with_name("causal_influence.py"))
