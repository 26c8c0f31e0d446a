"""Invented runs of the unmodified harness, stored as it stores them and aggregated by its own functions."""

import json
from dataclasses import dataclass, field
from typing import Any

from lm_eval.api import metrics  # noqa: F401 (registers the aggregations)
from lm_eval.api.registry import get_aggregation

_LOWER_IS_BETTER = ("perplexity", "weighted_perplexity", "bits_per_byte", "brier_score", "ter")
_TIME = "2026-01-01T00-00-00.000000"


@dataclass
class Task:
    """`metrics` maps each key to its aggregation, a name or a function, and to each document's part."""

    metrics: dict[str, tuple[Any, list[Any]]]
    responses: list[Any] = field(default_factory=list)  # a text, or the options' log-probabilities

    @property
    def size(self):
        return len(next(iter(self.metrics.values()))[1])

    @property
    def has_options(self):
        return bool(self.responses) and isinstance(self.responses[0], list)


def marked(right, size, **fields):
    """A task whose first `right` documents are right."""
    return Task({"acc": ("mean", [float(number < right) for number in range(size)])}, **fields)


def store_plain(folder, tasks, macro_group=None):
    """`macro_group` names a group of all the tasks, with `weight_by_size: false`."""
    folder.mkdir(parents=True)
    results = {key: {} for key in ("results", "configs", "n-samples", "higher_is_better", "group_subtasks")}
    for name, task in tasks.items():
        results["results"][name] = {
            f"{key},none": float((how if callable(how) else get_aggregation(how))(parts))
            for key, (how, parts) in task.metrics.items()
        }
        listed = [{"metric": key, "aggregation": str(how)} for key, (how, _) in task.metrics.items()]
        output_type = "multiple_choice" if task.has_options else "generate_until"
        results["configs"][name] = {"dataset_path": name, "output_type": output_type, "metric_list": listed}
        results["n-samples"][name] = {"original": 1000, "effective": task.size}
        results["higher_is_better"][name] = {key: how not in _LOWER_IS_BETTER for key, (how, _) in task.metrics.items()}
        lines = [json.dumps(_sample(task, number)) + "\n" for number in range(task.size)]
        (folder / f"samples_{name}_{_TIME}.jsonl").write_text("".join(lines))
    if macro_group:
        value = sum(results["results"][name]["acc,none"] for name in tasks) / len(tasks)
        results["results"][macro_group] = {"acc,none": value}
        results["groups"] = {macro_group: {"acc,none": value}}
        results["group_subtasks"][macro_group] = list(tasks)
    (folder / f"results_{_TIME}.json").write_text(json.dumps(results | {"model_name": folder.name}))
    return folder


def _sample(task, number):
    question = f"What is number {number}?"
    response = task.responses[number] if task.responses else f"It is {number}."
    if task.has_options:
        requests = [(f" option {place}", [str(logprob), "False"]) for place, logprob in enumerate(response)]
    else:
        requests = [({"until": []}, str(response))]
    return {
        "doc_id": number,
        "doc": {"question": question},
        "target": "0",
        "arguments": {f"gen_args_{n}": {"arg_0": question, "arg_1": one} for n, (one, _) in enumerate(requests)},
        "resps": [[answer] for _, answer in requests],
        "filtered_resps": [answer or "[invalid]" for _, answer in requests],
        **{key: parts[number] for key, (_, parts) in task.metrics.items()},
    }
