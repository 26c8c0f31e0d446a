"""A plain run's right options are those that the harness scored as right, in each form of target."""

import random

import numpy as np
import pytest
from harness.tasks import metrics
from report.harness_logs import log, quiz

from lm_eval_causal import load_runs
from lm_eval_causal.report.leaderboard.selection import leaderboard

LETTERS = ["A", "B", "C"]


def rows(options):
    rng = random.Random(0)
    found = []
    for number in range(30):
        own = rng.sample(options, 3)
        gold = rng.randrange(3)
        both = sorted({gold, rng.randrange(3)})
        found.append(
            {"ask": f"Which {number}?", "options": own, "gold": gold, "text": own[gold], "letter": LETTERS[gold]}
            | {"both": both, "marks": [int(index in both) for index in range(3)], "ending": "is so."}
        )
    return found


def by_letter(doc, results):
    return {"acc": float(LETTERS[np.argmax([logprob for logprob, _ in results])] == doc["letter"])}


def by_mass(doc, results):
    probabilities = np.exp([logprob for logprob, _ in results])
    return {"acc": float(probabilities @ doc["marks"] / probabilities.sum())}


FORMS = {
    "index": {},
    "index in a template": {"doc_to_target": "{{gold}}"},
    "index from a function": {"doc_to_target": lambda doc: doc["gold"]},
    "text": {"doc_to_target": "text"},
    "text from a function": {"doc_to_target": lambda doc: doc["text"]},
    "letter": {"doc_to_choice": LETTERS, "doc_to_target": "letter"},
    "list": {"doc_to_target": "both"},
    "list in a template": {"doc_to_target": "{{both}}"},
    "several inputs": {"doc_to_text": "gold", "doc_to_target": "ending"},
    "several inputs, by a function": {"doc_to_text": lambda doc: doc["gold"], "doc_to_target": "ending"},
    "only acc_norm": {"doc_to_target": lambda doc: doc["text"], "metric_list": metrics("acc_norm")},
    "only mcc": {"doc_to_target": lambda doc: doc["text"], "metric_list": [{"metric": "mcc"}]},
    "mutual information": {"metric_list": metrics("acc", "acc_mutual_info")},
    "judged by a function": {"doc_to_target": 0, "process_results": by_letter, "metric_list": metrics("acc")},
    "list of marks": {"doc_to_target": 0, "process_results": by_mass, "metric_list": metrics("acc")},
}


@pytest.mark.parametrize("options", [["0", "1", "2", "10"], ["US", "us", "them all", "A"]], ids=["digits", "words"])
def test_each_form_gives_the_options_that_were_scored_as_right(tmp_path, options):
    docs = rows(options)
    forms = {f"form{number}": form for number, form in enumerate(FORMS)}
    log(tmp_path, *(quiz(name, docs, **FORMS[form]) for name, form in forms.items()), bootstrap_iters=0)
    (table,) = leaderboard([tmp_path], kind="items")
    runs = load_runs(tmp_path)
    assert len(runs) == len(FORMS)
    for run in runs:
        form = forms[run.task]
        expected = [doc["both"] if form.startswith("list") else [doc["gold"]] for doc in docs]
        assert [record.right_options for record in run.records] == expected, form
        shown = {row["doc_id"]: row["right_answer"] for row in table.rows if row["task"] == run.task}
        for number, (doc, right) in enumerate(zip(docs, expected, strict=True)):
            texts = LETTERS if form == "letter" else doc["options"]
            assert shown[number] == " | ".join(texts[index] for index in right), form


def test_a_key_that_the_log_cannot_show_is_not_guessed(tmp_path):
    docs = [{"ask": row["ask"], "options": row["options"]} for row in rows(["a", "b", "c"])]

    def hidden_key(doc, results):
        return {
            "acc": float(np.argmax([logprob for logprob, _ in results]) == len(doc["ask"] + doc["options"][0]) % 2 + 1)
        }

    log(tmp_path, quiz(rows=docs, doc_to_target=0, process_results=hidden_key, metric_list=metrics("acc")))
    for record in load_runs(tmp_path)[0].records:
        assert record.right_options == ([record.chosen_option] if record.scores["acc"] else None)
