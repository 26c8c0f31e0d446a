import csv
import json
import sys

import pytest
from scipy import stats
from tiny import save_tiny, tiny_model, tiny_tokenizer

from lm_eval_causal import Scorer
from lm_eval_causal.backends.hf.backend import Runner
from lm_eval_causal.cli.main import main
from lm_eval_causal.store.progress import progress_in
from lm_eval_causal.store.runs import load_runs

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


def test_a_source_that_several_systems_answer_is_processed_once(score, monkeypatch):
    prompts, under = [], Runner._under
    monkeypatch.setattr(Runner, "_under", lambda *args, **kw: prompts.append(args[1]) or under(*args, **kw))
    assert score() == 0
    assert sum(len(prompt) > 1 for prompt in prompts) == 6


def test_without_answers_it_generates_and_an_interruption_loses_one_block(score, tmp_path, monkeypatch):
    rows, flags = [{"question": f"Why {n}?"} for n in range(6)], ("--max-new-tokens", "5")
    counts, logprobs = [], Runner.logprobs

    def interrupted_once(*args):
        counts.append(len(args[2]))
        if len(counts) == 2:
            raise KeyboardInterrupt
        return logprobs(*args)

    monkeypatch.setattr(Runner, "logprobs", interrupted_once)
    assert score(*flags, rows=rows) == 130
    assert "differs in its options" in score("--max-new-tokens", "4", rows=rows)
    assert score(*flags, rows=rows) == 0
    assert counts == [2, 2, 0, 2, 2]
    assert score(*flags, rows=rows, output="fresh") == 0
    resumed, fresh = (stored(tmp_path / name)[0] for name in ("out", "fresh"))
    assert [record["answer_ids"] for record in resumed] == [record["answer_ids"] for record in fresh]
    assert [record["cci"] for record in resumed] == pytest.approx([record["cci"] for record in fresh], abs=1e-3)


def test_another_run_is_never_overwritten_unasked(score, tmp_path):
    assert score() == 0
    before = stored(tmp_path / "out")
    assert score() == 0  # the same run again
    assert "differs in its rows" in score(rows=ROWS[:4])
    assert "differs in its options" in score("--baseline", "template")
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
