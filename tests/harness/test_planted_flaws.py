"""Models and benchmarks with a known flaw get the finding that names it, and no other."""

import csv
import json
import random
import re

import pytest
from lm_eval.tasks import TaskManager

from lm_eval_causal.analysis.findings.verdicts import board_findings
from lm_eval_causal.analysis.gathering import boards_of
from lm_eval_causal.harness.model import CausalHFLM
from lm_eval_causal.report.closing import closing_findings
from tests.harness.scripted import Scripted, items, lettered, listed_options, right_letter, run_scripted
from tests.report.harness_logs import log
from tests.verdicts import answers, kinds, of_kind

pytestmark = pytest.mark.usefixtures("no_environment_survey")

FLAWS = {
    "favours_position",
    "remembers_order",
    "setup_costs_points",
    "has_skewed_key",
    "has_duplicates",
    "longest_is_right",
}


def number_in(prompt):
    found = re.search(r"Which is (\d+)", prompt)
    return int(found[1]) if found else 0


def test_a_model_that_memorised_the_items(tmp_path, tiny_folder):
    _, runs = run_scripted(tmp_path, tiny_folder, lambda prompt: "ABCD"[number_in(prompt) % 4], lettered(items(60)))
    assert (runs[0].metrics["acc"], runs[0].metrics["acc_reordered"]) == (1, 0)
    assert answers(runs, "survives_reordering") == ["no"]
    assert kinds(runs) & FLAWS == {"remembers_order"}


def test_a_model_that_likes_a_letter_on_a_skewed_key(tmp_path, tiny_folder):
    rows = items(120, key=lambda number: 2 if number % 2 else number // 2 % 4)
    _, runs = run_scripted(
        tmp_path, tiny_folder, lambda prompt: "C" if number_in(prompt) % 5 else right_letter(prompt), lettered(rows)
    )
    assert answers(runs, "survives_reordering") == ["no"]
    assert kinds(runs) & FLAWS == {"favours_position", "has_skewed_key"}
    assert [one.details["label"] for kind in ("favours_position", "has_skewed_key") for one in of_kind(runs, kind)] == [
        "C",
        "C",
    ]


def test_a_model_that_needs_its_bos_token(tmp_path, tiny_folder):
    def reply(prompt):
        texts = sorted(listed_options(prompt).items(), key=lambda option: option[1][-1:])
        return right_letter(prompt) if prompt.startswith("<s>") else texts and texts[number_in(prompt) // 4 % 4][0]

    _, runs = run_scripted(tmp_path, tiny_folder, reply, lettered(items(64)))
    assert kinds(runs) & FLAWS == {"setup_costs_points"}
    (found,) = of_kind(runs, "setup_costs_points")
    assert (found.details["variant"], found.estimate) == ("bos", 0.75)
    assert "add_bos_token=True" in found.remedy


def test_the_ranking_changes_when_options_are_reordered(tmp_path, tiny_folder):
    replies = {
        "memorised": lambda prompt: "ABCD"[number_in(prompt) % 4],
        "able": lambda prompt: right_letter(prompt) if number_in(prompt) % 5 else "none",
    }
    runs = [
        run_scripted(tmp_path / name, tiny_folder, reply, lettered(items(40)))[1][0] for name, reply in replies.items()
    ]
    (board,) = boards_of(runs)
    (found,) = of_kind(board_findings(board), "ranking_holds")
    assert found.answer == "no"
    assert found.details["changes"] == {"reordered": [row.label for row in reversed(board.rows)]}


def test_a_spreadsheet_with_a_duplicate_and_a_wrong_key(tmp_path, tiny_folder, command, capsys):
    rows = [[row["ask"], *row["options"], "ABCD"[row["gold"]]] for row in items(40)]
    rows[7][-1] = "A"  # the right option is D
    rows.append([" which is 3 ?", *rows[3][1:5][::-1], "A"])
    with (tmp_path / "items.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["Question", "A", "B", "C", "D", "Answer"], *rows])
    (tmp_path / "tasks").mkdir()  # as in the harness, a tag has the name of our task
    (tmp_path / "tasks/other.yaml").write_text("task: other\ntag: multiple_choice\ndataset_path: none\n")
    for name in ("one", "two", "three"):
        model = CausalHFLM(tiny_folder)
        model.causal_backend = Scripted(right_letter)
        model.causal_backend.fingerprint = name.upper
        manager = TaskManager(
            include_path=str(tmp_path / "tasks"),
            include_defaults=False,
            metadata={"data_file": str(tmp_path / "items.csv"), "checks": []},
        )
        log(
            tmp_path / "runs" / name,
            manager.load(["multiple_choice_causal"])["tasks"]["multiple_choice_causal"],
            model=model,
        )
    capsys.readouterr()
    assert command("leaderboard", tmp_path / "runs", "--table", "items", "--format", "json") == 0
    table = json.loads(capsys.readouterr().out)["tables"][0]["rows"]
    assert {row["id"]: row["duplicate_of"] for row in table if row["duplicate_of"]} == {"line 42": "line 5"}
    (suspect,) = [row for row in table if row["suspect_key"]]
    assert (suspect["id"], suspect["suspect_key"], suspect["right_answer"]) == ("line 9", 1, "w7x0")
    assert [value for name, value in suspect.items() if name.endswith(" choice")] == ["r7x3"] * 3
    assert command("report", tmp_path / "runs", "--output", tmp_path / "page.html") == 0
    assert "Disputed keys: 1" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_right_options_that_are_the_longest(tmp_path, tiny_folder):
    rows = items(40)
    for row in random.Random(0).sample(rows, 30):
        row["options"][row["gold"]] += " at length"
    _, runs = run_scripted(tmp_path, tiny_folder, right_letter, lettered(rows, metadata={"checks": []}))
    assert kinds(runs) & FLAWS == {"longest_is_right"}
    assert answers(runs, "is_sound") == ["no"]


def test_a_groups_commonest_answer_is_one_label_for_all_its_tasks(tmp_path, tiny_folder):
    tasks = [
        lettered(items(6, key=lambda _, place=place: place), f"part{place}", metadata={"checks": []})
        for place in range(4)
    ]
    results, _ = run_scripted(tmp_path, tiny_folder, right_letter, tasks)
    assert answers(closing_findings(results), "beats_baselines") == ["yes"]
