"""Replaying recorded answers through the harness's own evaluator and tracker, to get plain logs."""

import contextlib
import functools
import json
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import lm_eval
from lm_eval.api.instance import Instance
from lm_eval.api.model import LM
from lm_eval.loggers import EvaluationTracker
from lm_eval.tasks import TaskManager

STOCK_TASKS = Path(lm_eval.__file__).parent / "tasks"
UNCHOSEN_LOGPROB = -20.0  # only the choice was recorded, so every other option gets the same score

Row = dict[str, Any]


class ReplayLM(LM):
    """A model that gives each document its recorded answer."""

    def __init__(self, answer_to: Callable[[Row], str]) -> None:
        super().__init__()
        self.answer_to = answer_to

    def generate_until(self, requests: list[Instance]) -> list[str]:
        texts = []
        for request in requests:
            text = self.answer_to(request.doc)
            for stop in request.args[1]["until"]:
                text = text.partition(stop)[0]
            texts.append(text)
        return texts

    def loglikelihood(self, requests: list[Instance]) -> list[tuple[float, bool]]:
        chosen = [request.args[1].strip() == self.answer_to(request.doc) for request in requests]
        return [(0.0 if is_chosen else UNCHOSEN_LOGPROB, is_chosen) for is_chosen in chosen]

    def loglikelihood_rolling(self, requests: list[Instance]) -> list[float]:
        raise ValueError("Recorded answers have no perplexity.")


def data_folder() -> Path:
    """Return the folder that holds `answers/` and `hub/`."""
    if "LM_EVAL_CAUSAL_DATA" not in os.environ:
        raise SystemExit("Set LM_EVAL_CAUSAL_DATA to the folder that holds answers/ and hub/.")
    return Path(os.environ["LM_EVAL_CAUSAL_DATA"]).resolve()


def read_rows(file: Path) -> list[Row]:
    """Read a JSON Lines file."""
    with file.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def define_task(name: str, stock_file: str, docs: Iterable[Row], folder: Path) -> None:
    """Write a task into `folder` that is a stock one with other documents."""
    folder.mkdir(parents=True, exist_ok=True)
    data_file = folder / f"{name}.jsonl"
    data_file.write_text("".join(json.dumps(doc) + "\n" for doc in docs), encoding="utf-8")
    config = {
        "include": str(STOCK_TASKS / stock_file),
        "task": name,
        "tag": [],
        "dataset_path": "json",
        "dataset_name": None,
        "dataset_kwargs": {"data_files": {"test": str(data_file)}},
        "training_split": None,
        "fewshot_split": None,
    }
    (folder / f"{name}.yaml").write_text(json.dumps(config, indent=2), encoding="utf-8")


@functools.cache
def _task_manager(folder: Path) -> TaskManager:
    return TaskManager(include_path=str(folder))


def replay(
    model: str, answer_to: Callable[[Row], str], task: str, output: Path, own_tasks: Path, limit: int | None = None
) -> Path:
    """Run one model's answers through a task, unless that is done already, and return the run's folder.

    Args:
        model: The name that the log gives the model.
        answer_to: Returns the recorded answer to a document.
        task: A stock task or group, or one in `own_tasks`.
        output: The folder of all runs of this task.
        own_tasks: The folder that `define_task` wrote to.
        limit: How many documents have answers, if not all.
    """
    folder = output / model
    finished = folder / ".finished"
    if finished.exists():
        return folder
    for partial in folder.glob("*.json*"):
        partial.unlink()
    print(f"Replaying {model} on {task}", file=sys.stderr, flush=True)
    tracker = EvaluationTracker(output_path=str(output))
    with contextlib.chdir(data_folder() / "hub"):
        results = lm_eval.simple_evaluate(
            model=ReplayLM(answer_to),
            model_args=f"pretrained={model}",
            tasks=[task],
            limit=limit,
            task_manager=_task_manager(own_tasks),
            evaluation_tracker=tracker,
        )
    samples = results.pop("samples")
    tracker.save_results_aggregated(results=results, samples=samples)
    for name, rows in samples.items():
        tracker.save_results_samples(task_name=name, samples=rows)
    finished.touch()
    return folder
