"""What a terminal of 80 columns shows."""

import pytest
from lm_eval.utils import make_table

from lm_eval_causal.report.closing import closing_text, with_few_rows
from tests.harness.scripted import items, lettered, run_scripted
from tests.report.suites import random_items, store_suite


@pytest.fixture(autouse=True)
def narrow(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


@pytest.mark.parametrize(("models", "tasks"), [(3, 1), (12, 1), (3, 5), (12, 5), (2, 8)])
def test_a_leaderboard_is_one_table(models, tasks, tmp_path, command, capsys):
    for number in range(models):
        by_task = random_items(0.95 - 0.05 * number, tasks=tasks, documents=40, seed=number)
        by_task = {f"mmlu_college_{name}": records for name, records in by_task.items()}
        store_suite(tmp_path / str(number), f"org/SmolLM2-{number}-Instruct", by_task, {})
    assert command("leaderboard", tmp_path) == 0
    lines = capsys.readouterr().out.splitlines()
    assert sum(line.startswith("───") for line in lines) == 1
    assert max(map(len, lines)) <= 80


def test_a_group_adds_at_most_twenty_lines_to_the_harness_table(tmp_path, tiny_folder, no_environment_survey):
    rows = items(120, key=lambda number: number % 4 * (number % 3 > 0))
    tasks = [lettered(rows[start : start + 30], f"part{start}") for start in range(0, 120, 30)]
    results, _ = run_scripted(tmp_path, tiny_folder, lambda _: "A", tasks)
    assert len(make_table(with_few_rows(results, "results")).splitlines()) == 2 + 1 + len(tasks)
    assert "acc_blind,none" in results["results"]["part0_causal"]
    assert 5 < len(closing_text(results).splitlines()) <= 20
