"""A metric in one file, with one line of registration, reaches every output with its direction."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from fake import FakeBackend
from harness.tasks import choice_task, metrics, task
from lm_eval.tasks import TaskManager
from metrics import reversed_options, shouted_prompt
from report.harness_logs import log
from tiny import EOS, tiny_tokenizer

from lm_eval_causal import load_runs
from lm_eval_causal.harness.derived import derive
from lm_eval_causal.harness.model import CausalHFLM
from lm_eval_causal.metrics.registry import METRICS

ROWS = [{"ask": f"Which fits {n}?", "options": ["fits", f"no {n}", "never"], "gold": 0} for n in range(24)]
LISTED = "{{ask}}\nA. {{options[0]}}\nB. {{options[1]}}\nC. {{options[2]}}\nAnswer:"
CHOICE = choice_task(rows=ROWS, task="quiz", doc_to_text=LISTED, doc_to_choice=list("ABC"), metric_list=metrics("acc"))
WRITTEN = task(
    "quiz",
    ROWS,
    doc_to_text="{{ask}}",
    doc_to_target="{{options[0]}}",
    metric_list=metrics("exact_match"),
    generation_kwargs={"until": ["\n"], "max_gen_toks": 8},
    filter_list=None,
    process_results=None,
)


class Scripted(FakeBackend):
    """A robust model finds the word "fits". The other always answers A, and fails on capitals."""

    def __init__(self, is_robust):
        super().__init__()
        self.is_robust = is_robust

    def score(self, requests):
        for index, request in enumerate(requests):
            prompt, answer = map(tiny_tokenizer().decode, request[:2])
            found = re.search(r"(\w)\. fits", prompt)
            liked = found[1] if found and self.is_robust else "A"
            yield index, np.full(len(request.answer), -0.1 if answer.strip() == liked else -3.0)

    def generate(self, requests, decoding, stop):
        for index, request in enumerate(requests):
            is_right = self.is_robust or not tiny_tokenizer().decode(request.prompt).isupper()
            yield index, (*tiny_tokenizer().encode("fits" if is_right else "eh"), EOS)


@pytest.mark.parametrize(
    ("metric", "config", "key", "robust", "fragile"),
    [(reversed_options, CHOICE, "acc_reversed", 1, 0), (shouted_prompt, WRITTEN, "shouted_errors", 0, 1)],
)
def test_it_appears_everywhere(
    metric, config, key, robust, fragile, tiny_folder, tmp_path, command, capsys, no_environment_survey
):
    METRICS.append(metric)  # the one line
    try:
        for name, expected in (("robust", robust), ("fragile", fragile)):
            model = CausalHFLM(tiny_folder)
            model.causal_backend = Scripted(name == "robust")
            model.causal_backend.fingerprint = name.upper
            quiz = derive(
                "quiz_causal", lambda _: TaskManager(include_defaults=False).load([dict(config)])["tasks"]["quiz"]
            )
            results = log(tmp_path / name, quiz, model=model)
            assert results["results"]["quiz_causal"][f"{key},none"] == expected
            assert results["higher_is_better"]["quiz_causal"][key] is (robust > fragile)
    finally:
        METRICS.remove(metric)

    assert [run.to_pandas()[key].mean() for run in load_runs(tmp_path)] == [fragile, robust]
    capsys.readouterr()
    assert command("leaderboard", tmp_path, "--sort", key, "--format", "json") == 0
    assert [row[key] for row in json.loads(capsys.readouterr().out)["tables"][0]["rows"]] == [robust, fragile]
    assert command("compare", tmp_path / "robust", tmp_path / "fragile", "--metric", key) == 3
    assert command("compare", tmp_path / "fragile", tmp_path / "robust", "--metric", key) == 0
    assert command("report", tmp_path, "--output", tmp_path / "page.html") == 0
    assert metric.KEYS[0].label in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_the_design_page_shows_the_first():
    page = Path(__file__).parents[2] / "docs" / "design.md"
    assert Path(reversed_options.__file__).read_text(encoding="utf-8") in page.read_text(encoding="utf-8")
