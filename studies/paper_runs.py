"""The runs behind docs/studies/paper.md. Each is a sweep, which skips finished work."""

from collections.abc import Mapping
from pathlib import Path

from lm_eval_causal import CausalError, load_runs
from lm_eval_causal.store.runs import Run
from lm_eval_causal.training.checkpoints import Checkpoint
from lm_eval_causal.training.sweep import Sweep

T5 = "google-t5/t5-small"
PYTHIA = "EleutherAI/pythia-70m"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TABLE_1_MODELS = (T5, "google-t5/t5-base", "google-t5/t5-large", PYTHIA, "distilbert/distilgpt2", SMOL)
# Settings that the paper does not state. Each row is a run of t5-small.
UNSTATED_CHOICES = {
    "`baseline=none`": {},
    "`baseline=template`": {"baseline": "template"},
    "answers of up to 32 tokens": {"gen_kwargs": {"max_gen_toks": 32}},
    "4 beams, pool of 5": {"gen_kwargs": {"num_beams": 4}, "pool_size": 5},
    "sampling, pool of 5": {"gen_kwargs": {"do_sample": True, "temperature": 1.0}, "pool_size": 5},
    "pool of 5": {"pool_size": 5},
    "pool of 50": {"pool_size": 50},
    "`baseline=template`, 48 tokens, pool of 5": {
        "baseline": "template",
        "gen_kwargs": {"max_gen_toks": 48},
        "pool_size": 5,
    },
}
# The open-ended tasks, each with its number of questions.
OPEN_ENDED_LIMITS = {
    "openended_difficulty": 60,
    "openended_length": 60,
    "openended_difficulty_zh": 20,
    "openended_length_zh": 20,
}


def run_task(
    output: Path, model: str, task: str, limit: int, gen_kwargs: Mapping[str, object] | None = None, **options: object
) -> Run:
    """Run one task on one model. `options` are the task's; the baseline is the paper's unless they name another."""
    flags = {"limit": limit, "gen_kwargs": gen_kwargs, "apply_chat_template": model == SMOL}
    sweep = Sweep([task], output, metadata={"baseline": "none"} | options, flags=flags)
    (outcome,) = sweep.run([Checkpoint(model)])
    if outcome.error:
        raise CausalError(f"{outcome.label}: {outcome.error}")
    return load_runs(outcome.folder)[0]


def summary_runs(output: Path) -> list[Run]:
    return [run_task(output, model, "cnn_dm_causal", 100, coherence=True) for model in TABLE_1_MODELS]


def unstated_choice_runs(output: Path) -> dict[str, Run]:
    return {label: run_task(output, T5, "cnn_dm_causal", 50, **choice) for label, choice in UNSTATED_CHOICES.items()}


def cmrc_runs(output: Path) -> list[Run]:
    return [run_task(output, PYTHIA, "cmrc2018_causal", 50), run_task(output, SMOL, "cmrc2018_causal", 20)]


def open_ended_runs(output: Path) -> dict[str, Run]:
    return {task: run_task(output, SMOL, task, limit) for task, limit in OPEN_ENDED_LIMITS.items()}
