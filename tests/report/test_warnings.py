"""Results that could mislead, and what is said of them."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from report.suites import item, store_suite
from report.synthetic import record, records, store
from scipy import stats
from verdicts import answers, kinds, of_kind

from lm_eval_causal import load_runs
from lm_eval_causal.analysis.gate.decision import gate
from lm_eval_causal.report.leaderboard.selection import leaderboard
from lm_eval_causal.report.render.tables import flat_rows, formatted_columns
from lm_eval_causal.report.render.underline import underlined_texts


def log(flagged=(), context="The ferry is blue.", level=1.0):
    rows = []
    for number in range(8):
        value = 0.7 if number in flagged else 0.2
        support = {"unsupported": level + value + number / 100, "unsupported_trace": [value] * 6}
        rows.append(record(number, length=6, context=f"{context if number < 3 else ''} Row {number}.", **support))
    return rows


def test_rows_are_ranked_on_the_documents_that_they_share(tmp_path):
    store(tmp_path / "a", "a", [record(n, qaci_pool_share=0.3 + n / 100 if n < 6 else 0.9) for n in range(12)])
    store(tmp_path / "b", "b", [record(n, qaci_pool_share=0.5 + n / 90) for n in range(6)])
    ranking = leaderboard([tmp_path])[0]
    assert [(row["label"], row["documents"]) for row in ranking.rows] == [("b", 6), ("a", 6)]
    assert answers(ranking, "has_clear_winner") == ["yes"]
    assert of_kind(ranking, "ranked_on_shared")[0].details["shared"] == 6


def test_items_with_one_question_and_other_options_are_not_shared(tmp_path):
    def items(count, right):
        return {"quiz": [replace(item(0, n, right(n)), question="Which is true?") for n in range(count)]}

    store_suite(tmp_path / "a", "a", items(12, lambda n: n >= 4))
    store_suite(tmp_path / "b", "b", items(6, lambda n: n < 3))
    rows = leaderboard([tmp_path])[0].rows
    assert [(row["label"], row["documents"], row["acc"].value) for row in rows] == [("b", 6, 3 / 6), ("a", 6, 2 / 6)]


@pytest.mark.parametrize("right", [0, 3, 12])
def test_an_accuracy_has_wilsons_interval(tmp_path, right):
    ranking = leaderboard([store_suite(tmp_path, "m", {"quiz": [item(0, n, n < right) for n in range(12)]})])[0]
    lo, hi = stats.binomtest(right, 12).proportion_ci(method="wilson")
    (row,) = flat_rows(ranking)
    assert (row["acc_lo"], row["acc_hi"]) == pytest.approx((lo, hi))
    assert [(one.lo, one.hi) for one in of_kind(ranking, "has_score")] == [pytest.approx((lo, hi))]
    assert formatted_columns(ranking)[2].cells[0][1].startswith("[")  # it is not symmetric


def test_losing_to_the_commonest_answer_is_said_and_shown(tmp_path):
    items = [item(0, n, n < 63, majority=n >= 25) for n in range(100)]
    tables = leaderboard([store_suite(tmp_path, "m", {"boolq": items})])
    assert of_kind(tables[0], "beats_baselines")[0].details["unbeaten"] == ["acc_majority"]
    assert "Majority" in [column.title for column in formatted_columns(tables[0])]
    assert "correlations" not in [table.kind for table in tables]


def test_no_winner_is_named_among_ties(tmp_path):
    store(tmp_path / "a", "a", [record(n, qaci_pool_share=-0.03 + n % 3 / 10 - 0.1) for n in range(12)])
    store(tmp_path / "b", "b", [record(n, qaci_pool_share=-0.04 + n % 2 / 10 - 0.05) for n in range(12)])
    (found,) = of_kind(leaderboard([tmp_path])[0], "has_clear_winner")
    assert (found.answer, found.details["tied"]) == ("unclear", ["b"])


@pytest.mark.parametrize(("bad", "direction"), [(1, "lower values"), (0, "higher values")])
def test_auroc_is_given_in_the_direction_of_the_column(tmp_path, bad, direction):
    rows = [
        record(n, qaci_pool_share=n / 20, ratings={"mark": bad if n < 9 or n == 10 else 1 - bad}) for n in range(20)
    ]
    (table,) = leaderboard([store(tmp_path, "m", rows, given=True)], kind="ratings")
    assert (table.rows[0]["auroc"].value, table.rows[0]["auroc_direction"]) == (pytest.approx(0.99), direction)


def test_answers_that_loop_are_counted(tmp_path):
    assert "repetitive_answers" not in kinds(leaderboard([store(tmp_path / "clean", "m", records(30))]))
    rows = [*records(30)[:26], *(record(n, length=20, answer_ids=[n, 1] * 10) for n in range(26, 30))]
    (found,) = of_kind(leaderboard([store(tmp_path / "loops", "m", rows)]), "repetitive_answers")
    assert found.details == {"times": 4, "out_of": 30}


def test_a_retrieval_log_leads_with_the_answers_to_check_and_ranks_the_lowest_first(tmp_path):
    ranking = leaderboard([store(tmp_path / "a", "judge", log(flagged=(2, 5)), given=True)])[0]
    assert of_kind(ranking, "has_answers_to_check")[0].details == {"ids": ["5", "2"], "checked": 8, "not_checked": 0}
    assert not of_kind(ranking, "depends_on_input")
    rows = [replace(row, system=name) for name, level in (("bad", 9), ("good", 1)) for row in log(level=level)]
    ranking = leaderboard([store(tmp_path / "b", "judge", rows, given=True)])[0]
    assert [row["label"] for row in ranking.rows] == ["good", "bad"]


def test_given_answers_lead_with_those_that_ignore_their_input(tmp_path):
    rows = [record(n, qaci_pool_share=0.01 if n == 4 else 0.5) for n in range(9)]
    ranking = leaderboard([store(tmp_path, "judge", rows, given=True)])[0]
    assert of_kind(ranking, "has_unspecific_answers")[0].details["ids"] == ["4"]


def test_logs_whose_passages_changed_are_paired_by_question(tmp_path, command, capsys):
    store(tmp_path / "base", "judge", log(), given=True)
    summary = store(tmp_path / "new", "judge", log(context="The bus is red.", level=3), given=True) / "summary.json"
    summary.write_text(summary.read_text().replace("data:d1", "data:d2"))
    assert command("compare", tmp_path / "base", tmp_path / "new", "--format", "json") == 3
    table = json.loads(capsys.readouterr().out)["tables"][0]
    assert [(row["metric"], row["n"]) for row in table["rows"]] == [("unsupported", 8)]
    assert [one["details"] for one in table["findings"] if one["kind"] == "changed_passages"] == [
        {"times": 3, "out_of": 8}
    ]


def test_runs_of_the_probe_can_be_compared():
    (run,) = load_runs(Path(__file__).parents[1] / "fixtures/v1/probe/command")
    wrong = [replace(one, output=-1.0 if one.label else 1.0) for one in run.probe.predictions]
    assert not gate([run], [run]).fails
    decision = gate([run], [replace(run, probe=replace(run.probe, predictions=wrong))])
    assert [(check.key.name, check.new) for check in decision.by_task if check.change.value] == [("output_acc", 0)]


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("The ferry leaves at noon. Famous pirates built it , and the ferry is blue .", "Famous pirates built it,"),
        (
            "The ferry is blue , thanks to generous Danish donors . The ferry leaves at noon .",
            "thanks to generous Danish donors.",
        ),
    ],
)
def test_an_underline_covers_the_invented_phrase_and_no_supported_clause(answer, expected):
    words = answer.replace("noon.", "noon .").split()
    texts = [word if word in ",." else f" {word}" for word in words]
    first = next(index for index, word in enumerate(words) if word == expected.split()[0])
    late_and_long = [0.6 if first + 2 <= index < first + 9 else 0.3 for index in range(len(texts))]  # as smoothing does
    context = "The ferry is blue, and it leaves at noon."
    row = record(0, texts=texts, context=context, unsupported=4.6, unsupported_trace=late_and_long)
    assert underlined_texts(row) == [expected]
