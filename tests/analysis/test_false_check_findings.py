"""Simulated models and benchmarks without a flaw seldom get a finding that says they have one."""

import numpy as np
import pytest

from lm_eval_causal.analysis.loading import findings_of
from lm_eval_causal.core.description import DataDescription, ModelDescription, RunDescription
from lm_eval_causal.core.records import Record, Variant, by_document
from lm_eval_causal.metrics.duplicates import find_duplicates
from lm_eval_causal.metrics.option_scores import add_option_scores
from lm_eval_causal.metrics.order import other_orders
from lm_eval_causal.metrics.registry import keys_of, task_key
from lm_eval_causal.metrics.summary import Layout, summarize
from lm_eval_causal.store.runs import Run
from tests.report.suites import SIGNATURE
from tests.verdicts import answers, kinds

FLAWS = {"favours_position", "remembers_order", "setup_costs_points", "has_skewed_key", "longest_is_right"}
FORMATS = {
    "bos": "with_bos_changed",
    "chat": "with_chat_changed",
    "delimiter": "with_delimiter_changed",
    "texts": "as_texts",
}


def simulated(seed, size, options=4, liking=0.0, skew=0.0):
    """A model that sees each option's merit through fresh noise in every prompt, and may like the first place."""
    rng = np.random.default_rng(seed)
    records = []
    for number in range(size):
        key = 0 if rng.random() < skew else int(rng.integers(options))
        merits = rng.normal(size=options) + 1.2 * (np.arange(options) == key)

        def choose(order, merits=merits):
            return order[
                int(np.argmax(merits[order] + rng.normal(0, 0.6, options) + liking * (np.arange(options) == 0)))
            ]

        published = list(range(options))
        record = Record(id=str(number), question=f"{number}?", option_labels=list("ABCDEFGHIJ"[:options]))
        record.options = [f"{number} {place} {'x' * rng.integers(30)}" for place in published]
        record.right_options, record.chosen_option = [key], choose(published)
        own = record.scores["acc"] = float(record.chosen_option == key)
        for place, order in enumerate(other_orders(options, False), 1):
            record.variants[f"order {place}"] = Variant(
                change="", order=order, chosen=choose(order), logprobs_bits=None
            )
        marks = [float(variant["chosen"] == key) for variant in record.variants.values()]
        record.scores |= {
            "acc_reordered": np.mean(marks),
            "acc_order_drop": own - np.mean(marks),
            "acc_every_order": min(own, *marks),
        }
        for name in FORMATS.values():
            changed = float(choose(published) == key)
            record.scores |= {f"acc_{name}": changed, f"acc_{name}_gain": changed - own}
        add_option_scores(record)
        records.append(record)
    table = summarize(by_document(records), Layout())
    about = RunDescription(
        task="quiz",
        signature=SIGNATURE,
        model=ModelDescription("m"),
        data=DataDescription("d", size),
        answers="chosen",
        as_stock=True,
    )
    return findings_of(
        Run.of(about, metrics=table, records=records, keys=keys_of(table, {"acc": task_key("acc", True)}))
    )


@pytest.mark.parametrize("size", [30, 200])
def test_at_most_one_in_twenty_reports_any_flaw(size):
    runs = [simulated(seed, size) for seed in range(200)]
    assert sum(bool(kinds(found) & FLAWS) or answers(found, "survives_reordering") == ["no"] for found in runs) <= 10


def test_a_liked_place_on_a_skewed_key_is_not_taken_for_memory():
    runs = [kinds(simulated(seed, 200, liking=1.5, skew=0.5)) for seed in range(60)]
    assert all({"favours_position", "has_skewed_key"} <= found for found in runs)
    assert sum("remembers_order" in found for found in runs) <= 3


def test_a_skewed_key_among_ten_options_is_not_taken_for_a_liked_place():
    assert sum("favours_position" in kinds(simulated(seed, 100, options=10, skew=0.7)) for seed in range(40)) <= 2


@pytest.mark.parametrize(
    ("question", "options", "right", "is_copy"),
    [
        ("12. which of these animals is a mammal that lives in the sea", ["Shark", "Whale", "Crab"], 1, True),
        ("Which of these animals is a mammal which lives in the sea?", ["whale", "shark", "crab"], 0, True),
        ("Which of these animals is not a mammal that lives in the sea?", ["whale", "shark", "crab"], 1, False),
        ("Which of these animals is a mammal that lives in the sea?", ["dolphin", "trout", "squid"], 0, False),
    ],
)
def test_only_the_same_question_with_the_same_options_is_a_duplicate(question, options, right, is_copy):
    rng = np.random.default_rng(0)
    texts = [("".join(rng.choice(list("abcdefgh "), 50)), ["one", "two"], 0) for _ in range(40)]
    texts += [
        ("Which of these animals is a mammal that lives in the sea?", ["whale", "shark", "crab"], 0),
        (question, options, right),
    ]
    records = [
        Record(id=str(n), question=text, options=own, right_options=[key]) for n, (text, own, key) in enumerate(texts)
    ]
    assert find_duplicates(records) == ({"41": "40"} if is_copy else {})
