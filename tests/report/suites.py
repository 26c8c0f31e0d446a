"""Invented multiple-choice suites, stored as the harness stores them."""

import itertools
from dataclasses import asdict

import numpy as np

from lm_eval_causal.core.description import DataDescription, ModelDescription, RunDescription, Signature
from lm_eval_causal.core.records import Record
from lm_eval_causal.metrics.flags import count_answers
from lm_eval_causal.metrics.registry import keys_of, task_key
from lm_eval_causal.metrics.summary import Layout, summarize
from lm_eval_causal.store.files import write_json, write_jsonl
from lm_eval_causal.store.keys import dump_keys
from lm_eval_causal.store.runs import Run

_clock = itertools.count(1)
SIGNATURE = Signature("version:2|data:d|prompt:p|pool_size:1|pool_seed:0|baseline:template|max_new_tokens:chosen")


def item(task, number, right, right_blind=False, majority=None):
    """Option 0 is the right one."""
    chosen, blind = (0 if is_right else 1 + number % 3 for is_right in (right, right_blind))
    scores = {"acc": right, "acc_blind": right_blind, "acc_gain": int(right) - int(right_blind), "acc_chance": 0.25}
    scores |= {"same_choice": chosen == blind} | ({} if majority is None else {"acc_majority": majority})
    return Record(
        id=str(number),
        doc_id=number,
        question=f"Which is true of {task} number {number}?",
        answer=f"option {chosen}",
        answer_ids=[chosen],
        answer_tokens=1,
        token_texts=[f"option {chosen}"],
        pool_ids=["q"],
        options=[f"option {option} of {number}" for option in range(4)],
        right_options=[0],
        chosen_option=chosen,
        blind_option=blind,
        option_logprobs_bits=[-1.0 if option == chosen else -3.0 for option in range(4)],
        blind_logprobs_bits=[-1.5 if option == blind else -2.0 for option in range(4)],
        scores={key: float(value) for key, value in scores.items()},
    )


def run_of(model, task, records, groups=(), table=None):
    description = RunDescription(
        task=task,
        signature=SIGNATURE,
        model=ModelDescription(model),
        data=DataDescription(task, len(records)),
        answers="chosen",
        as_stock=True,
    )
    table = table or summarize([[record] for record in records], Layout())
    keys = keys_of(table, {name: task_key(name, True) for name in ("acc", "acc_norm")})
    return Run.of(description, metrics=table, records=records, keys=keys, groups=groups)


def random_items(accuracy, tasks=3, documents=100, seed=0):
    """By task. An item that is easy is so for every model, and a third of the right answers are right blind."""
    hardness, luck = (np.random.default_rng(one).random((tasks, documents)) for one in (99, seed))
    right = np.where(np.random.default_rng([seed, 1]).random((tasks, documents)) < 0.7, hardness, luck) < accuracy
    return {
        f"subject_{task:02}": [
            item(task, number, right[task, number], right[task, number] and number % 3 == 0)
            for number in range(documents)
        ]
        for task in range(tasks)
    }


def store_suite(folder, model, records_by_task, groups=None):
    """`groups` has the members of each."""
    time = f"2026-01-01T00-00-00.{next(_clock):06}"
    results = {key: {} for key in ("configs", "n-samples", "results", "higher_is_better")}
    for task, records in records_by_task.items():
        run = run_of(model, task, records)
        about = asdict(run.description) | {
            "filter": "none",
            "keys": dump_keys(run.keys),
            "counts": count_answers([[one] for one in records]),
        }
        results["configs"][task] = {"metadata": {"causal_run": about}}
        results["n-samples"][task] = {"effective": len(records)}
        results["results"][task] = {f"{key},none": value for key, value in run.metrics.items() if key != "documents"}
        results["higher_is_better"][task] = {"acc": True}
        write_jsonl(folder / f"samples_{task}_{time}.jsonl", [one.to_dict() | {"filter": "none"} for one in records])
    write_json(folder / f"results_{time}.json", results | {"group_subtasks": groups or {}})
    return folder
