"""The verdicts that `lm_eval` prints below its table, for tasks and groups that are derived by name."""

import json

import pytest
import yaml
from harness_results import table
from lm_eval import simple_evaluate
from lm_eval.tasks import TaskManager
from scipy import stats

from lm_eval_causal.report.closing import closing_findings

pytestmark = pytest.mark.usefixtures("no_environment_survey")

ROWS = [{"ask": f"Is {n} big?", "options": [f"x{n}", "yy", "zzz z"], "gold": n % 3} for n in range(12)]
CHOICE = {"output_type": "multiple_choice", "doc_to_choice": "options", "doc_to_target": "gold"}


@pytest.fixture
def write(tmp_path):
    def write_task(name, rows, metric, **config):
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
        config |= {"task": name, "test_split": "test", "dataset_path": "json"}
        config.setdefault("doc_to_text", "Q: {{ask}}\nA:")
        config["dataset_kwargs"] = {"data_files": {"test": str(tmp_path / f"{name}.jsonl")}}
        config["metric_list"] = [{"metric": metric, "aggregation": "mean", "higher_is_better": True}]
        (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump(config))

    return write_task


@pytest.fixture
def run(tmp_path, tiny_folder):
    def run_task(name):
        manager = TaskManager(include_path=str(tmp_path), include_defaults=False)
        results = simple_evaluate("hf-causal", {"pretrained": tiny_folder}, [name], task_manager=manager, device="cpu")
        return table(results, name), {one.kind: one for one in closing_findings(results)}

    return run_task


def test_a_generating_task_leads_with_its_own_score(write, run):
    write("essay", ROWS, "exact_match", doc_to_target="ask", generation_kwargs={"until": ["e"], "max_gen_toks": 5})
    found, by_kind = run("essay_causal")
    lo, hi = stats.binomtest(round(12 * found["exact_match"]), 12).proportion_ci(method="wilson")
    score = by_kind["has_score"]
    assert (score.estimate, score.lo, score.hi) == pytest.approx((found["exact_match"], lo, hi))


def test_a_group_gives_its_own_value_and_audits_the_tasks_that_have_a_blind_prompt(write, run, tmp_path):
    write("many", ROWS, "acc", **CHOICE)
    write("cloze", ROWS[:2], "acc", **CHOICE | {"doc_to_text": "", "doc_to_choice": "{{[ask + ' yes', ask + ' no']}}"})
    write("few", ROWS[:3], "acc", **CHOICE)
    means = [{"metric": "acc", "weight_by_size": False}]
    for name, tasks in ("even", ["many", "few"]), ("partly", ["many", "cloze"]):
        group = {"group": name, "task": tasks, "aggregate_metric_list": means}
        (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump(group))

    found, by_kind = run("even_causal")
    audit = by_kind["needs_question"].details
    expected = [found[key] for key in ("acc", "acc_blind", "acc_chance")]
    assert [by_kind["has_score"].estimate, audit["without_question"], audit["chance"]] == pytest.approx(expected)

    found, _ = run("many_causal")
    audit = run("partly_causal")[1]["needs_question"].details
    expected = [12, *(found[key] for key in ("acc", "acc_blind", "acc_chance"))]
    assert [audit[name] for name in ("items", "with_question", "without_question", "chance")] == pytest.approx(expected)
