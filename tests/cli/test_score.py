import csv
import io
import json
import re
import sys

import pytest
from scipy import stats
from tiny import save_tiny, tiny_model, tiny_tokenizer

from lm_eval_causal import Scorer, __version__
from lm_eval_causal.analysis.loading import load_runs
from lm_eval_causal.backends.hf.backend import TransformersBackend
from lm_eval_causal.cli.main import main
from lm_eval_causal.store.progress import progress_in

ROWS = [
    {"Source": f"Story {n}.", "System": system, "Summary": f"{answer} {n}", "Reference": f"a {n}", "stars": n * k % 5}
    for n in range(6)
    for k, (system, answer) in enumerate([("x", "007"), ("y", "=1+1"), ("z", "<|endoftext|>")], 1)
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("model"))


@pytest.fixture
def score(tmp_path, model, monkeypatch):
    """Runs the command, and returns what it exits with: 0, or its message."""

    def run(*flags, rows=ROWS, output="out", model=model):
        with (tmp_path / "in.csv").open("w", newline="", encoding="utf-16") as file:
            writer = csv.DictWriter(file, rows[0], delimiter=";")
            writer.writeheader()
            writer.writerows(rows)
        arguments = ["score", tmp_path / "in.csv", "--model", model, "--output", tmp_path / output, "--pool-size", 2]
        monkeypatch.setattr(sys, "argv", ["lm-eval-causal", *map(str, arguments), *flags])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code

    return run


def stored(folder):
    records = [json.loads(line) for line in (folder / "records.jsonl").read_bytes().splitlines()]
    return records, json.loads((folder / "summary.json").read_bytes())


def test_records_come_in_input_order_and_equal_the_scorers(score, tmp_path):
    assert score("--rating-column", "stars", "--template", r"{question}\nSo:") == 0
    records, summary = stored(tmp_path / "out")
    questions, answers = [row["Source"] for row in ROWS], [row["Summary"] for row in ROWS]
    expected = Scorer(tiny_model(), tiny_tokenizer()).score(questions, answers, pool_size=2, template="{question}\nSo:")
    assert [(record["question"], record["answer"]) for record in records] == list(zip(questions, answers, strict=True))
    qaci, stars = [record["qaci"] for record in records], [row["stars"] for row in ROWS]
    assert qaci == pytest.approx([record.qaci for record in expected], abs=1e-3)

    found = summary["correlations"]["stars"]["qaci"]
    within = [stats.spearmanr(qaci[n : n + 3], stars[n : n + 3]).statistic for n in range(3, 15, 3)]
    assert found["spearman"]["r"] == pytest.approx(stats.spearmanr(qaci, stars).statistic)
    assert found["spearman_within"]["r"] == pytest.approx(sum(within) / 4)  # two stories have equal stars
    assert {run.system: run.metrics["qaci"] for run in load_runs([tmp_path])} == pytest.approx(
        {system: sum(qaci[place::3]) / 6 for place, system in enumerate("xyz")}
    )
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["records.jsonl", "summary.json"]


def test_a_source_that_several_systems_answer_is_one_prompt(score, scored):
    assert score() == 0
    assert (len({request.prompt for request in scored}), len(scored)) == (6 + 1, 18 * (2 + 1))


def test_without_answers_it_generates_and_an_interruption_loses_nothing(score, tmp_path, monkeypatch, scored):
    rows = [{"question": f"Why {n}?"} for n in range(6)]
    flags = "--max-new-tokens", "5", "--no-chat"  # under its chat template, this model repeats answers
    whole = TransformersBackend.score

    def interrupted(backend, requests):
        yield from whole(backend, requests[:7])
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(TransformersBackend, "score", interrupted)
        assert score(*flags, rows=rows) == 130
    assert "differs in its options" in score("--max-new-tokens", "4", "--no-chat", rows=rows)
    assert score(*flags, rows=rows) == 0
    assert len(scored) == len(set(scored)) == 6 * 3
    assert score(*flags, rows=rows, output="fresh") == 0
    resumed, fresh = (stored(tmp_path / name)[0] for name in ("out", "fresh"))
    assert [record["answer_ids"] for record in resumed] == [record["answer_ids"] for record in fresh]
    assert [record["cci"] for record in resumed] == pytest.approx([record["cci"] for record in fresh], abs=1e-3)


def test_another_run_is_never_overwritten_unasked(score, tmp_path):
    assert score() == 0
    before = stored(tmp_path / "out")
    assert score() == 0  # the same run again
    assert "differs in its rows" in score(rows=ROWS[:4])
    assert "differs in its options" in score("--baseline", "none")
    assert "differs in its model" in score(model=save_tiny(tmp_path / "other", seed=1))
    assert "Cannot load" in score("--overwrite", model=tmp_path)
    assert stored(tmp_path / "out") == before
    assert score("--overwrite", rows=ROWS[:4]) == 0
    assert len(stored(tmp_path / "out")[0]) == 4


def test_two_processes_cannot_share_a_folder(score, tmp_path):
    with progress_in(tmp_path / "out", overwrite=False):
        assert "Another run is writing there" in score()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--pool-size", "5000"], "1,024"),
        (["--answer-column", "reply"], "reply"),
        (["--template", "no slot"], "{question}"),
        (["--gen-kwargs", "num_beams=2"], "JSON object"),
        (["--dtype", "fp16"], "float16"),
        (["--device", "cuda:99"], "cannot be used"),
    ],
)
def test_input_is_checked_before_the_model_loads(score, flags, message, tmp_path):
    assert message in score(*flags, model=tmp_path / "no-such-model")


def test_a_folder_without_a_tokenizer_is_refused(score, tmp_path):
    tiny_model("gpt2").save_pretrained(tmp_path / "bare")
    assert "tokenizer" in score(model=tmp_path / "bare")


def test_the_version_is_that_of_the_package(command, capsys):
    assert command("--version") == 0
    assert capsys.readouterr().out == f"lm-eval-causal {__version__}\n"


def test_it_lists_its_lowest_answers_and_gives_auroc_for_a_rating_of_0_and_1(score, tmp_path, capsys):
    rows = [{"id": f"r{n:02d}", "question": f"Story {n}.", "answer": f"So {n * n}", "good": n % 2} for n in range(12)]
    assert score("--rating-column", "good", rows=rows) == 0
    printed, (run,) = capsys.readouterr().out, load_runs(tmp_path / "out")
    shares = {record.id: record.qaci_pool_share for record in run.records}
    listed = re.findall(r"^(r\d\d) ", printed, re.MULTILINE)
    assert listed == [name for name in sorted(shares, key=shares.get) if shares[name] < 0.05]
    good, bad = ([shares[row["id"]] for row in rows if row["good"] == label] for label in (1, 0))
    found = json.loads((tmp_path / "out/summary.json").read_text())["correlations"]["good"]["qaci_pool_share"]
    assert found["auroc"]["value"] == pytest.approx(stats.mannwhitneyu(good, bad).statistic / 36)
    assert "AUROC" in printed


def test_a_terminal_that_knows_only_ascii_still_gets_the_result(score, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(printed := io.BytesIO(), "ascii", write_through=True))
    assert score(rows=[{"question": "Où?", "answer": "北京"}]) == 0
    assert rb"\u5317\u4eac" in printed.getvalue()
