"""Runs of the unmodified harness, made here by the real command's code."""

import json

import pytest
from harness.tasks import choice_task, task
from lm_eval.loggers import EvaluationTracker
from scipy import stats
from tiny import save_tiny

from lm_eval_causal import load_runs
from lm_eval_causal.report.leaderboard.selection import leaderboard
from lm_eval_causal.report.page import report_sections, write_report


@pytest.fixture
def stock_runs(evaluate, tmp_path):
    """Two models on a multiple-choice, a generative and a log-likelihood task."""
    target = choice_task(task="target", output_type="loglikelihood", doc_to_choice=None, doc_to_target=" {{ask}}")
    results = {}
    for seed, name in enumerate(("one", "other")):
        tracker = EvaluationTracker(output_path=str(tmp_path / "runs" / name))
        model_args = {"pretrained": save_tiny(tmp_path / name, seed=seed)}
        tasks = choice_task(task="quiz"), task("essay"), target
        found = results[name] = evaluate(*tasks, model="hf", model_args=model_args, evaluation_tracker=tracker)
        samples = found.pop("samples")
        tracker.save_results_aggregated(found, samples)
        for task_name, own in samples.items():
            tracker.save_results_samples(task_name, own)
        found["samples"] = samples
    return results


def test_they_get_records_paired_tests_the_matrix_a_page_and_the_gate(stock_runs, tmp_path, command, capsys):
    runs = {run.task: run for run in load_runs(tmp_path / "runs/one")}
    assert {run.kind for run in runs.values()} == {"plain"}
    first = runs["quiz"].records[0]
    assert (first.question, first.options, first.right_options) == ("Which of 0 cats?", ["a", "big one", "no 0"], [0])
    assert runs["target"].records[0].scores.keys() == {"acc"}  # a perplexity is no mean over documents
    assert runs["target"].metrics["perplexity"] == stock_runs["one"]["results"]["target"]["perplexity,none"]

    (pairs,) = leaderboard([tmp_path / "runs"], task="essay", kind="pairs")
    (pair,) = pairs.rows
    sizes = [
        [sample["size"] for sample in stock_runs[name]["samples"]["essay"] if sample["filter"] == "whole"]
        for name in (pair["first"], pair["second"])
    ]
    assert pair["p"] == pytest.approx(stats.ttest_rel(*sizes).pvalue)

    (matrix,) = leaderboard([tmp_path / "runs"], kind="matrix")
    expected = {name: results["results"]["quiz"]["acc,none"] for name, results in stock_runs.items()}
    assert {row["label"]: row["quiz"].value for row in matrix.rows} == expected
    write_report(report_sections([tmp_path / "runs"]), tmp_path / "report.html")

    capsys.readouterr()
    assert command("compare", tmp_path / "runs/one", tmp_path / "runs/one", "--format", "json") == 0
    tested = [table["task"] for table in json.loads(capsys.readouterr().out)["tables"] if table["kind"] == "comparison"]
    assert tested == ["essay", "quiz", "target", "all tasks"]


def test_samples_that_name_no_filter_give_the_same_records(stock_runs, tmp_path):
    """As lm-eval 0.4.3 to 0.4.5 log them. The essay has two filters."""
    folder = tmp_path / "runs/one"
    expected = [[record.to_dict() for record in run.records] for run in load_runs(folder)]
    for file in folder.rglob("samples_*.jsonl"):
        rows = [json.loads(line) for line in file.read_text(encoding="utf-8").split("\n") if line]
        for row in rows:
            del row["filter"], row["metrics"]
        file.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    assert [[record.to_dict() for record in run.records] for run in load_runs(folder)] == expected
