"""Several tasks at once: the matrix, the table of items, and the gate over a suite."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from report.suites import item, random_items, run_of, store_suite
from report.synthetic import records, store
from scipy import stats
from verdicts import answers

from lm_eval_causal.analysis.gate.decision import gate
from lm_eval_causal.report.leaderboard.selection import leaderboard

GROUPS = {"exam": ["first_half", "subject_02"], "first_half": ["subject_00", "subject_01"]}
ITEMS = {"weak": random_items(0.4, tasks=4, seed=1), "strong": random_items(0.7, tasks=4, seed=2)}


def accuracies(model, *tasks):
    return [record.scores["acc"] for task in tasks for record in ITEMS[model][f"subject_{task:02}"]]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    for model, by_task in ITEMS.items():
        store_suite(folder / model, model, by_task, GROUPS)
    return folder


@pytest.fixture
def printed(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    def run(*words, code=0):
        assert command(*words) == code
        return capsys.readouterr().out

    return run


def test_the_matrix_has_a_column_for_each_top_level_group_or_task_and_their_mean(printed, folder):
    rows = list(csv.DictReader(printed("leaderboard", folder, "--table", "matrix", "--format", "csv").splitlines()))
    assert [row["label"] for row in rows] == ["strong", "weak"]
    for row in rows:
        exam, alone = np.mean(accuracies(row["label"], 0, 1, 2)), np.mean(accuracies(row["label"], 3))
        assert [float(row[key]) for key in ("exam", "subject_03", "mean")] == pytest.approx(
            [exam, alone, (exam + alone) / 2]
        )


def test_it_is_the_default_view_and_its_verdict_gives_the_blind_accuracy(printed, folder):
    text = " ".join(printed("leaderboard", folder).split())
    assert text.startswith("2 models on 4 tasks strong ranks first")
    found = leaderboard([folder], kind="matrix")
    assert answers(found, "has_clear_winner") + answers(found, "needs_question", model="strong") == ["yes"] * 3
    assert "subject_00" not in text


def test_chosen_columns_reach_latex_with_the_best_in_bold(command, folder, tmp_path):
    assert (
        command("leaderboard", folder, "--table", "matrix", "--columns", "acc,acc_gain", "--output", tmp_path / "t.tex")
        == 0
    )
    text = (tmp_path / "t.tex").read_text()
    assert text.count(r"\begin{tabular}") == 1
    assert "exam Gain" in text
    assert rf"\textbf{{{np.mean(accuracies('strong', 3)):.3f}}}" in text


def test_one_group_or_task_is_shown_in_full(printed, command, folder):
    text = printed("leaderboard", folder, "--task", "first_half")
    assert ("subject_01" in text, "subject_02" in text) == (True, False)
    assert "Differences in Accuracy" in printed("leaderboard", folder, "--task", "subject_02")
    assert "Did you mean exam?" in command("leaderboard", folder, "--task", "exams")


def test_a_model_that_lacks_a_task_has_no_mean_and_unlike_metrics_are_not_averaged(printed, folder, tmp_path):
    store_suite(tmp_path / "part", "part", {"subject_03": random_items(0.99, tasks=4)["subject_03"]})
    store(tmp_path / "news", "part", records())
    *_, matrix = json.loads(printed("leaderboard", folder, tmp_path, "--format", "json"))["tables"]
    assert [(row["label"], row["rank"]) for row in matrix["rows"]][:2] == [("strong", 1), ("weak", 2)]
    expected = (np.mean(accuracies("strong", 0, 1, 2)) + np.mean(accuracies("strong", 3))) / 2
    assert matrix["rows"][0]["mean/acc"] == pytest.approx(expected)
    assert all(row["mean/acc"] is None for row in matrix["rows"][2:])
    assert any(one["kind"] == "missing_tasks" and one["model"].startswith("part") for one in matrix["findings"])


def test_items_that_most_models_answer_blind_come_first(printed, folder):
    rows = list(csv.DictReader(printed("leaderboard", folder, "--table", "items", "--format", "csv").splitlines()))
    assert len(rows) == 400
    blind = [int(row["weak blind"]) + int(row["strong blind"]) for row in rows]
    assert blind == sorted(blind, reverse=True) == [int(row["right_blind"]) for row in rows]
    for row in rows[:20]:
        record = ITEMS["weak"][row["task"]][int(row["id"])]
        assert (row["question"], row["right_answer"]) == (record.question, record.options[0])
        assert int(row["weak"]) == record.scores["acc"]


def test_the_gate_pools_each_group_and_all_tasks_as_scipy_does(printed, folder):
    tables = json.loads(printed("compare", folder / "strong", folder / "weak", "--format", "json", code=3))["tables"]
    pooled = {table["task"]: table["rows"][0] for table in tables if table["title"].startswith("Pooled")}
    assert list(pooled) == ["all tasks", "exam", "first_half"]
    test = stats.ttest_rel(accuracies("weak", 0, 1, 2), accuracies("strong", 0, 1, 2))
    exam = pooled["exam"]  # with so many flips, the t interval is close to that of the gate's test
    assert (exam["difference_lo"], exam["difference_hi"]) == pytest.approx(
        tuple(test.confidence_interval(exam["confidence"])), abs=0.01
    )
    worst, _, closing = tables[-3:]
    assert [(row["base"], row["new"]) for row in worst["rows"]] == [(1, 0)] * 5
    assert closing["verdict"][0].startswith("FAIL")


@pytest.mark.parametrize("grouped", [True, False])
def test_a_large_suite_is_printed_in_under_sixty_lines_with_one_verdict(printed, tmp_path, grouped):
    for number in range(5):
        by_task = random_items(0.7 - 0.05 * number, tasks=57, documents=12, seed=number)
        store_suite(
            tmp_path / str(number), f"org/model-number-{number}", by_task, {"exam": [*by_task]} if grouped else {}
        )
    assert len(printed("leaderboard", tmp_path).splitlines()) < 60
    text = printed("compare", tmp_path / "0", tmp_path / "4", code=3)
    assert len(text.splitlines()) < 60
    assert text.count("FAIL") + text.count("PASS") == 1
    assert "FAIL" in text.rpartition("Verdict")[2]


def test_two_documents_that_both_turn_wrong_are_no_proof():
    base, new = ([run_of("m", "t", [item(0, number, right) for number in range(2)])] for right in (True, False))
    assert not gate(base, new).fails


def test_a_task_with_one_document_still_enters_the_pooled_test():
    base, new = ([run_of("m", f"t{n}", [item(n, 0, right or n < 2)]) for n in range(20)] for right in (True, False))
    decision = gate(base, [replace(run) for run in new])
    assert [check.p for check in decision.by_task] == [None] * 20
    assert decision.fails
