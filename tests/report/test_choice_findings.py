"""What the verdict on a stored multiple-choice run finds, and that its numbers are those of the table."""

from dataclasses import replace

import numpy as np
import pytest
from report.suites import item, run_of, store_suite
from scipy import stats
from verdicts import of_kind

from lm_eval_causal import load_runs
from lm_eval_causal.analysis.entries import Entry
from lm_eval_causal.analysis.findings import choice
from lm_eval_causal.analysis.findings.verdicts import matrix_findings
from lm_eval_causal.analysis.gathering import boards_of
from lm_eval_causal.analysis.matrix import matrix_of
from lm_eval_causal.report.leaderboard.selection import leaderboard
from lm_eval_causal.store.keys import own_keys_of


def yes_or_no(number, key, real, blind, **scores):
    """Option 0 is no, and option 1 is yes. A `key` of -1 is neither."""
    own = {"acc": real == key, "acc_blind": blind == key, "acc_gain": int(real == key) - int(blind == key)}
    own |= {"same_choice": real == blind, "acc_chance": 0.5 * (key >= 0), **scores}
    return replace(
        item("t", number, True),
        options=["no", "yes"],
        right_options=[key] if key >= 0 else [],
        chosen_option=real,
        blind_option=blind,
        option_logprobs_bits=None,
        blind_logprobs_bits=None,
        scores={name: float(value) for name, value in own.items()},
    )


@pytest.fixture(params=["with samples", "without samples"])
def stored(request, tmp_path):
    def store(records):
        store_suite(tmp_path, "model", {"task": records})
        if request.param == "without samples":
            for path in tmp_path.glob("samples*"):
                path.unlink()
        (board,) = boards_of(load_runs(tmp_path))
        return board.rows[0]

    return store


def percentages(found, *names):
    return [round(100 * found.details[name]) for name in names]


@pytest.mark.parametrize("always", [0, 1])
def test_always_giving_the_commonest_answer_does_not_beat_guessing(stored, always):
    keys = [always if number % 4 else 1 - always for number in range(400)]
    # The whole split's majority may be the other answer, as under --limit.
    row = stored([yes_or_no(n, key, always, always, acc_majority=key == 1) for n, key in enumerate(keys)])
    found = choice.beats_guessing_blind("acc", row)
    assert (found.answer, found.details["beats_chance"], found.details["commonest"]) == ("no", True, 0.75)
    assert choice.needs_question("acc", row).answer == "no"


def test_a_blind_accuracy_above_the_keys_skew_beats_guessing(stored):
    keys = [int(number % 4 > 0) for number in range(400)]
    row = stored([yes_or_no(n, key, key, key if n % 10 else 1) for n, key in enumerate(keys)])
    assert choice.beats_guessing_blind("acc", row).answer == "yes"


def test_a_task_with_no_right_options_says_only_that(stored, tmp_path):
    stored([yes_or_no(number, -1, number % 2, 0) for number in range(40)])
    found = leaderboard([tmp_path])[0].findings
    assert [(one.kind, one.answer) for one in found] == [("has_score", "yes"), ("has_right_options", "no")]


def test_items_without_a_right_option_are_counted(stored):
    row = stored([yes_or_no(number, number % 3 - 1, 1, 0) for number in range(30)])
    found = choice.has_right_options("acc", row)
    assert (found.answer, found.details["without_right_option"]) == ("yes", 10)


@pytest.mark.parametrize(("sort", "first", "other"), [(None, [55, 20], [95, 90]), ("acc_norm", [95, 90], [55, 20])])
def test_every_accuracy_is_audited_and_the_sorted_one_leads(stored, tmp_path, sort, first, other):
    records = [item("t", number, number < 22, number < 8) for number in range(40)]
    for number, record in enumerate(records):
        real, blind = float(number < 38), float(number < 36)
        record.scores |= {"acc_norm": real, "acc_norm_blind": blind, "acc_norm_gain": real - blind}
    stored(records)
    found = of_kind(leaderboard([tmp_path], sort=sort)[0], "needs_question")
    assert [percentages(one, "with_question", "without_question") for one in found] == [first, other]
    assert found[0].estimate == pytest.approx((first[0] - first[1]) / 100)


def test_clustered_items_have_one_interval(stored, tmp_path):
    records = [replace(item("t", n, n < 300 or n % 9 == 0, n < 50), cluster=str(n // 50)) for n in range(400)]
    row = stored(records)
    ranking = leaderboard([tmp_path])[0]
    accuracy, gain = (ranking.rows[0][key] for key in ("acc", "acc_gain"))
    for kind, shown in (("has_score", accuracy), ("needs_question", gain)):
        assert [(one.lo, one.hi) for one in of_kind(ranking, kind)] == [(shown.lo, shown.hi)]

    # The harness's own standard error takes the items as independent.
    right = np.array([record.scores["acc"] for record in records])
    table = {"acc": right.mean(), "acc_stderr": stats.sem(right), "documents": 400}
    reported = Entry("", [replace(row.run, metrics=table)])
    assert reported.mean("acc").stderr == pytest.approx(stats.sem(right.reshape(8, 50).mean(1)))


def test_each_sentence_has_one_denominator(stored, tmp_path):
    records = [item("t", number, number < 3 or number > 9, number < 3) for number in range(20)]
    single = {"options": ["only"], "option_logprobs_bits": [-1.0], "left_out": {"blind": "there is only one option"}}
    unknown = dict.fromkeys(("acc_blind", "acc_gain", "same_choice", "acc_chance"))
    for number in range(10, 20):
        records[number] = replace(
            records[number], **single, blind_option=None, blind_logprobs_bits=None, scores={"acc": 1.0, **unknown}
        )
    row = stored(records)
    found = choice.needs_question("acc", row)
    assert found.details["left_out"] == {"there is only one option": 10}
    assert (found.details["items"], found.estimate) == (10, 0)
    assert percentages(found, "with_question", "without_question", "chance") == [30, 30, 25]
    (score,) = of_kind(leaderboard([tmp_path])[0], "has_score")
    assert (score.estimate, score.details["chance"]) == (0.65, 0.625)
    assert choice.beats_baselines("acc", row).details["unbeaten"] == ["acc_chance"]


def test_prompts_that_show_their_own_answer_are_counted(stored):
    row = stored([yes_or_no(number, number % 2, 1, 0, own_example=number < 3) for number in range(20)])
    found = choice.leaks_answers(row)
    assert (found.answer, found.details) == ("yes", {"items": 3, "out_of": 20})


def test_none_right_of_five_has_an_interval_under_any_name():
    table = {"pass@1": 0.0, "pass@1_stderr": 0.0, "documents": 5}
    run = replace(run_of("m", "t", [], table=table), keys=own_keys_of({"pass@1": True}, table, []))
    found = Entry("", [run]).estimate("pass@1")
    assert (found.lo, found.hi) == pytest.approx(tuple(stats.binomtest(0, 5).proportion_ci(method="wilson")))


@pytest.mark.parametrize(("sort", "expected"), [(None, [50, 20, 25]), ("acc_norm", [100, 90, 25])])
def test_a_suite_audits_the_sorted_accuracy_on_the_items_with_a_blind_prompt(tmp_path, sort, expected):
    by_task = {task: [item(task, number, number < 10, number < 4) for number in range(30)] for task in "ab"}
    for records in by_task.values():
        for number, record in enumerate(records):
            record.scores |= {
                "acc_norm": 1.0,
                "acc_norm_blind": float(number < 18),
                "acc_norm_gain": float(number >= 18),
            }
            if number >= 20:
                record.scores |= {key: None for key in record.scores if key.endswith(("_blind", "_gain", "_choice"))}
                record.blind_option = record.blind_logprobs_bits = None
                record.left_out = {"blind": "the options contain the question"}
    store_suite(tmp_path, "model", by_task, {"exam": [*by_task]})
    found = of_kind(matrix_findings(matrix_of(boards_of(load_runs(tmp_path), sort))), "needs_question")[0]
    assert percentages(found, "with_question", "without_question", "chance") == expected
    assert sum(found.details["left_out"].values()) == 20
