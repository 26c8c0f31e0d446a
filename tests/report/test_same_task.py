"""Which runs are of the same task, and which of their documents are the same item."""

import json
import shutil

import pytest
import yaml
from harness.tasks import metrics, task
from lm_eval.models.api_models import JsonChatStr
from lm_eval.tasks import TaskManager
from report.harness_logs import ROWS, Seeded, boards, edit_results, log, quiz
from scipy import stats
from tiny import save_tiny

from lm_eval_causal import load_runs
from lm_eval_causal.analysis.gate.decision import gate
from lm_eval_causal.analysis.pairing import Pairs
from lm_eval_causal.report.leaderboard.selection import leaderboard
from lm_eval_causal.report.page import report_sections, write_report

pytestmark = pytest.mark.usefixtures("no_environment_survey")

CHAT = {"apply_chat_template": True, "num_fewshot": 2}


def essay(name="essay", **changes):
    config = task(name, ROWS, doc_to_text="Answer this.\n{{ask}}", doc_to_target="{{gold}}")
    left_out = ("filter_list", "process_results")
    return {key: value for key, value in config.items() if key not in left_out} | {
        "metric_list": metrics("exact_match"),
        **changes,
    }


def differences(folder):
    found = boards(folder)
    return set(found[0].differences(found[1])) if len(found) > 1 else set()


@pytest.mark.parametrize(
    ("field", "changes", "both", "flags"),
    [
        ("dataset_kwargs", {"dataset_kwargs": {"revision": "v2"}}, {}, {}),
        ("fewshot_config", {"fewshot_config": {"doc_to_text": "{{ask}}"}}, {"num_fewshot": 2}, {}),
        ("fewshot_as_multiturn", {}, CHAT, {"fewshot_as_multiturn": False}),
        ("fewshot_seed", {}, {"num_fewshot": 2}, {"fewshot_random_seed": 1}),
        ("num_fewshot", {}, {}, {"num_fewshot": 1}),
        ("system_instruction", {}, {}, {"system_instruction": "Be brief."}),
        ("generation_kwargs", {}, {}, {"gen_kwargs": "max_gen_toks=9"}),
        ("metric_list", {"metric_list": [metrics("exact_match")[0] | {"ignore_case": True}]}, {}, {}),
        ("process_results", {"process_results": lambda doc, results: {"exact_match": 1}}, {}, {}),
        ("repeats", {"repeats": 2}, {}, {}),
        ("metadata.length", {"metadata": {"length": 4096}}, {}, {}),
        (None, {"task_alias": "x", "dataset_kwargs": {"trust_remote_code": True}}, {}, {"limit": 5}),
        (
            None,
            {"fewshot_config": {"sampler": "first_n"}},
            {"apply_chat_template": True},
            {"fewshot_as_multiturn": False},
        ),
        (None, {}, {"num_fewshot": 2}, CHAT),
    ],
)
def test_a_setting_that_can_change_a_score_keeps_runs_apart_and_is_named(tmp_path, field, changes, both, flags):
    log(tmp_path / "a", essay(), **both)
    log(tmp_path / "b", essay(**changes), **both | flags)
    assert differences(tmp_path) == ({field} if field else set())
    if field:
        assert all(field in board.notices[0].details["differences"] for board in boards(tmp_path))
        assert len({board.title for board in boards(tmp_path)}) == 2


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([*ROWS[:-1], ROWS[-1] | {"gold": 0}], {"documents"}),
        (ROWS[::-1], set()),
        ([row | {"added": None, "source": "web"} for row in ROWS], set()),
    ],
    ids=["another key", "another order", "another column"],
)
def test_equal_configs_are_checked_against_the_documents(tmp_path, rows, expected):
    log(tmp_path / "a", quiz())
    log(tmp_path / "b", quiz(rows=rows))
    assert differences(tmp_path) == expected
    if not expected:
        pairs = Pairs(*boards(tmp_path)[0].rows).documents
        assert [ours[0].records[0].question for ours, _ in pairs] == [
            theirs[0].records[0].question for _, theirs in pairs
        ]
        assert len(pairs) == len(ROWS)


@pytest.mark.parametrize(("path", "expected"), [("owner/quiz", set()), ("owner/exam", {"dataset_path"})])
def test_a_data_set_that_moved_on_the_hub_is_the_same(tmp_path, path, expected):
    log(tmp_path / "a", quiz(dataset_path="quiz"))
    log(tmp_path / "b", quiz(dataset_path=path))
    assert differences(tmp_path) == expected


@pytest.mark.parametrize("shots", [0, 2])
def test_equal_configs_are_checked_against_the_prompts(tmp_path, shots):
    """The config holds a function's source, but not what that function calls."""
    for wording in "ab":
        log(tmp_path / wording, quiz(doc_to_text=lambda doc, wording=wording: wording + doc["ask"]), num_fewshot=shots)
    assert differences(tmp_path) == {"prompts"}


@pytest.mark.parametrize("as_messages", [lambda turns: JsonChatStr(json.dumps(turns)), json.dumps])
def test_an_api_models_items_are_those_of_a_local_one(tmp_path, as_messages):
    rows = [*ROWS, ROWS[0]]  # with a copy
    local = log(tmp_path / "local", essay() | {"custom_dataset": quiz(rows=rows)["custom_dataset"]})
    api = log(
        tmp_path / "api",
        essay() | {"custom_dataset": quiz(rows=rows)["custom_dataset"]},
        model=Seeded(1, as_messages),
        source="local-completions",
        apply_chat_template=True,
    )
    (board,) = boards(tmp_path)
    for row in board.rows:
        assert [record.question for record in row.records] == [one["ask"] for one in rows]
    (pair,) = leaderboard([tmp_path], kind="pairs")[0].rows
    scores = [[sample["exact_match"] for sample in results["samples"]["essay"]] for results in (local, api)]
    assert pair["n"] == len(rows)
    assert abs(pair["difference"].value) == pytest.approx(abs(stats.tmean(scores[0]) - stats.tmean(scores[1])))


@pytest.fixture(scope="module")
def both_kinds(tmp_path_factory):
    """One checkpoint under `hf` and `hf-causal`, and another under `hf` alone, on a group and a generating task."""
    top = tmp_path_factory.mktemp("kinds")
    (top / "tasks").mkdir()
    (top / "rows.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    data = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(top / "rows.jsonl")}}}
    configs = [quiz("left"), quiz("right", doc_to_text="{{ask}}"), essay(generation_kwargs={"max_gen_toks": 3})]
    for config in configs:
        del config["custom_dataset"]
        (top / "tasks" / f"{config['task']}.yaml").write_text(yaml.safe_dump(config | data))
    group = {"group": "pack", "task": ["left", "right"], "aggregate_metric_list": [{"metric": "acc_norm"}]}
    (top / "tasks/pack.yaml").write_text(yaml.safe_dump(group))
    models = {name: {"pretrained": save_tiny(top / name, seed=seed)} for seed, name in enumerate(("one", "other"))}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lm_eval.models.huggingface.HFLM.get_model_info", lambda self: {})
        for folder, name, suffix in (("plain", "one", ""), ("ours", "one", "_causal"), ("second", "other", "")):
            manager = TaskManager(include_path=str(top / "tasks"), include_defaults=False, metadata=models[name])
            flags = {"task_manager": manager, "device": "cpu", "num_fewshot": 1, "model_args": models[name]}
            log(
                top / "runs" / folder, f"pack{suffix}", f"essay{suffix}", model="hf" + suffix.replace("_", "-"), **flags
            )
    return top / "runs"


def test_name_and_name_causal_are_one_task_with_the_same_ids(both_kinds):
    plain, ours = ({run.task_name: run for run in load_runs(both_kinds / name)} for name in ("plain", "ours"))
    assert plain.keys() == ours.keys() == {"left", "right", "essay"}
    for name, run in plain.items():
        assert [record.id for record in run.records] == [record.id for record in ours[name].records]
    found = boards(both_kinds)
    assert [(board.task, board.sort) for board in found] == [
        ("essay", "exact_match"),
        ("left", "acc"),
        ("right", "acc"),
    ]
    for board in found:
        assert {row.label: row.run.kind for row in board.rows} == {"one": "causal", "other": "plain"}
        assert len(Pairs(*board.rows)) == len(ROWS)


def test_they_are_one_column_and_one_row_of_items_and_share_a_page(both_kinds, tmp_path):
    (matrix,) = leaderboard([both_kinds], kind="matrix")
    assert [column.key for column in matrix.columns] == ["rank", "label", "mean", "essay", "pack"]
    for row in matrix.rows:
        assert row["mean"].value == pytest.approx((row["essay"].value + row["pack"].value) / 2)
    for name in ("pack", "pack_causal"):
        (items,) = leaderboard([both_kinds], kind="items", task=name)
        assert len(items.rows) == 2 * len(ROWS)
        assert all(None not in (row["one"], row["other"], row["one blind"]) for row in items.rows)
    write_report(report_sections([both_kinds], task="essay"), tmp_path / "report.html")
    assert leaderboard([both_kinds], columns=["all"])


def test_compare_takes_one_for_the_other(both_kinds):
    decision = gate(load_runs(both_kinds / "plain"), load_runs(both_kinds / "ours"))
    assert [check.change.value for check in decision.by_task] == [0, 0, 0]


def test_runs_of_format_3_keep_their_accuracy_but_not_their_blind_scores_or_their_decoding(both_kinds, tmp_path):
    def as_format_3(results):
        for config in results["configs"].values():
            about = config["metadata"]["causal_run"]
            parts = [part for part in about["signature"].split("|") if not part.startswith("decoding_rule")]
            for added in ("keys", "kind", "answers", "as_stock"):
                del about[added]
            about |= {"format_version": 3, "signature": "|".join(parts), "model": about["model"] | {"name": "old"}}

    edit_results(shutil.copytree(both_kinds / "ours", tmp_path / "old"), as_format_3)
    *essays, left, _ = boards(tmp_path, both_kinds / "ours", both_kinds / "second")
    assert sorted([row.label for row in board.rows] == ["old"] for board in essays) == [False, True]
    assert {board.sort for board in essays} == {"exact_match"}
    rows = {row.label: row for row in left.rows}
    assert rows["old"].value("acc") == rows["one"].value("acc")
    assert (rows["old"].value("acc_blind"), rows["old"].records[0].blind_option) == (None, None)
    assert rows["one"].value("acc_blind") is not None
    assert [(one.kind, one.model) for one in left.notices] == [("outdated_keys", "old")]
    assert boards(tmp_path)[1].rows[0].value("acc_blind") == rows["one"].value("acc_blind")
