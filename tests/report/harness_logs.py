"""Logs that the real harness writes, mostly for a model whose answers follow from a seed."""

import json
import random
from unittest import mock

from harness.tasks import choice_task, metrics
from lm_eval import simple_evaluate
from lm_eval.api.model import LM
from lm_eval.loggers import EvaluationTracker
from lm_eval.tasks import TaskManager

from lm_eval_causal import load_runs
from lm_eval_causal.analysis.gathering import boards_of

ROWS = [
    {"ask": f'Which is "{n}",\nor não?', "options": [f"one {n}", "two", "three more"], "gold": n % 3} for n in range(12)
]


def quiz(name="quiz", rows=ROWS, **changes):
    return choice_task(rows=rows, task=name, **{"metric_list": metrics("acc", "acc_norm")} | changes)


class Seeded(LM):
    """With `as_messages`, it takes a chat prompt as an API model does."""

    tokenizer_name = "seeded"

    def __init__(self, seed=0, as_messages=None):
        super().__init__()
        self.seed = seed
        self.as_messages = as_messages

    def loglikelihood(self, requests, disable_tqdm=False):
        return [(-9 * random.Random(f"{self.seed}{one.args}").random(), False) for one in requests]

    def generate_until(self, requests, disable_tqdm=False):
        return [random.Random(f"{self.seed}{one.doc}").choice("012") for one in requests]

    def loglikelihood_rolling(self, requests, disable_tqdm=False):
        raise NotImplementedError

    def chat_template(self, chat_template=False):
        return "" if self.as_messages else "a template"

    def apply_chat_template(self, chat_history, add_generation_prompt=True):
        if self.as_messages:
            return self.as_messages(chat_history)
        return "".join(f"<{turn['role']}>{turn['content']}\n" for turn in chat_history)


def log(folder, *tasks, model=None, model_args=None, source="hf", **flags):
    """Evaluate and store as the command does. By default the model is named for the folder."""
    tracker = EvaluationTracker(output_path=str(folder))
    flags.setdefault("task_manager", TaskManager(include_defaults=False))
    with mock.patch("lm_eval.evaluator.add_env_info"), mock.patch("lm_eval.evaluator.get_git_commit_hash", str):
        results = simple_evaluate(
            model=model or Seeded(folder.name),
            model_args=model_args or f"pretrained=org/{folder.name}",
            tasks=list(tasks),
            evaluation_tracker=tracker,
            **{"bootstrap_iters": 2, "torch_random_seed": None} | flags,
        )
    if not isinstance(model, str):
        tracker.general_config_tracker.model_source = source
    samples = results.pop("samples", None) or {}
    tracker.save_results_aggregated(results, samples)
    for name, own in samples.items():
        tracker.save_results_samples(name, own)
    return results | {"samples": samples}


def edit_results(folder, change):
    """Apply `change` to the content of the folder's results file."""
    (path,) = folder.rglob("results_*.json")
    results = json.loads(path.read_text(encoding="utf-8"))
    change(results)
    path.write_text(json.dumps(results), encoding="utf-8")


def boards(*folders, sort=None):
    return boards_of(load_runs(folders), sort)
