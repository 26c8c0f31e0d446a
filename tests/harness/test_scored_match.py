"""The reasoning curve of NAME_causal follows the match that the task's first filter scores."""

import random

import pytest
from fake import FakeBackend
from harness.against_hf import logged, pair, run
from harness.tasks import ROWS

from lm_eval_causal import Record
from lm_eval_causal.harness.scored_match import NO_MATCH, NOT_CONFIRMED
from lm_eval_causal.metrics.reasoning_steps import CURVE, NO_STEP

TWICE = " She lays 2. Then 3 more. The answer is 5. A second hen lays 4. The answer is 6."


def regex(pattern, function="regex", **more):
    return {"function": function, "regex_pattern": pattern, **more}


NUMBER = regex(r"The answer is (\d+)")


@pytest.fixture(scope="module")
def scored():
    lm = pair()[1]

    def scored(texts, steps, think_end=None, last=({"function": "take_first"},), **changes):
        """Each document's record under the first filter, with its filtered response."""
        for cached in ("language_model", "verbatim_model"):
            vars(lm).pop(cached, None)
        lm.causal_backend, lm.think_end_token = FakeBackend(texts), think_end
        rows = [ROWS[0] | {"ask": f"Why {number}?", "choices": ["red", "blue"]} for number in range(len(texts))]
        filters = [{"name": "first", "filter": [*steps, *last]}, {"name": "other", "filter": [regex(r"(\w+)"), *last]}]
        options = {"rows": rows, "filter_list": filters, "process_results": lambda *_: {"size": 1}} | changes
        samples = logged(run(lm, "derived", {"max_gen_toks": 200}, **options))
        return [(Record.from_dict(one), one["filtered_resps"][0]) for one in samples if one["filter"] == "first"]

    return scored


@pytest.mark.parametrize(
    ("text", "steps", "final", "step_count"),
    [
        (TWICE, [NUMBER], "5", 2),
        (TWICE, [NUMBER | {"group_select": -1}], "6", 4),
        (TWICE, [regex(r"(six)|lays (\d)", group_select=1)], "4", 3),
        (TWICE, [regex(r"answer is (.*)"), {"function": "remove_whitespace"}, regex(r"\d")], "5", 2),
        (TWICE, [{"function": "lowercase"}, regex(r"the answer is (\d)")], "5", 2),
        (TWICE, [NUMBER, {"function": "map", "mapping_dict": {"5": "five"}}], "5", 2),
        ("Sky. <pad>So (B). Not (A).", [regex(r"(\([AB]\))", "multi_choice_regex")], "(B)", 1),
        ("Add up. The answer is 5.\n\n#", [regex(r"The answer is ([0-9.]+)\n")], "5.", 1),
        ("<think>Hm. The answer is 4. No.</think>The answer is 5.", [NUMBER], "4", 1),
    ],
)
def test_the_curve_is_that_of_the_scored_match(scored, text, steps, final, step_count):
    ((record, _),) = scored([text], steps)
    assert (record.final_answer, len(record.step_spans), len(record.answer_curve)) == (
        final,
        step_count,
        step_count + 1,
    )


def test_a_named_end_of_thinking_hides_the_matches_before_it(scored):
    ((record, filtered),) = scored(["<think>Hm. The answer is 4. No.</think> The answer is 5."], [NUMBER], "</think>")
    assert (filtered, record.final_answer, len(record.step_spans)) == ("5", "5", 3)


def test_each_repeat_of_a_vote_follows_its_own_match(scored):
    vote = ({"function": "take_first_k", "k": 2}, {"function": "majority_vote"}, {"function": "take_first"})
    ((record, _),) = scored([TWICE], [NUMBER], last=vote, repeats=3)
    assert record.final_answer == "5"


@pytest.mark.parametrize(
    ("text", "steps", "reason"),
    [
        ("I wonder. Who knows?", [NUMBER], NO_MATCH),
        ("Look up. It is blue.", [regex(r"(\([AB]\))", "multi_choice_regex")], NO_MATCH),
        ("The answer is 5. Since 2 and 3. The answer is 5.", [NUMBER], NO_STEP),
        (TWICE, [NUMBER, {"function": "custom", "filter_fn": lambda texts, _: [["6"] for _ in texts]}], NOT_CONFIRMED),
    ],
)
def test_an_answer_without_a_curve_has_the_reason(scored, text, steps, reason):
    ((record, _),) = scored([text], steps)
    assert (record.answer_curve, record.reasoning_dependence, record.left_out[CURVE]) == (None, None, reason)


def test_a_pattern_of_a_later_filter_gives_no_curve(scored):
    ((record, _),) = scored([TWICE], [])
    assert record.answer_curve is None


def test_a_users_own_pattern_replaces_the_filter(scored):
    ((record, _),) = scored([TWICE], [NUMBER], metadata={"final_answer": r"lays (\d)"})
    assert record.final_answer == "4"


@pytest.mark.parametrize("step", [NUMBER, regex(r"(\d\d)|(\d)", group_select=-1), regex(r"(?s)is\s(.*?)\.")], ids=str)
def test_any_curve_is_that_of_the_filtered_response(scored, step):
    rng = random.Random(0)
    pieces = ["Add é 12. ", "The answer is 7. ", "The answer is 31.\n", "<pad>", "\n\n", "<think>", "</think>", "So. "]
    found = scored(["".join(rng.choices(pieces, k=7)) for _ in range(25)], [step])
    for record, filtered in found:
        assert record.final_answer == filtered if record.answer_curve else CURVE in record.left_out
    assert sum(bool(record.answer_curve) for record, _ in found) > 5
