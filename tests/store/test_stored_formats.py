"""What a release stored must open, whole, in every later one. The fixtures are never regenerated."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest
from lm_eval import simple_evaluate
from lm_eval.tasks import TaskManager
from metrics_by_hand import record_of

from lm_eval_causal import load_runs
from lm_eval_causal.backends.hf.backend import TransformersBackend
from lm_eval_causal.core.errors import CausalError
from lm_eval_causal.metrics.registry import CAUSAL_KEYS
from lm_eval_causal.report.page import report_sections

V1, V2, V3, V4 = (Path(__file__).parents[1] / "fixtures" / name for name in ("v1", "v2", "v3", "v4"))
OF_THE_HARNESS = {
    *("doc_id", "doc", "target", "arguments", "resps", "filtered_resps", "filter", "metrics", "signature"),
    *("doc_hash", "prompt_hash", "target_hash"),
}


def from_the_cache(task, data_file):
    metadata = {"pool_size": 2, "data_file": data_file, "baseline": "none"}
    return simple_evaluate(
        model="hf-causal",
        model_args={"pretrained": "model"},
        device="cpu",
        tasks=[task],
        task_manager=TaskManager(include_defaults=False, metadata=metadata),
        gen_kwargs={"max_gen_toks": 4},
        use_cache="cache",
    )


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(V1, tmp_path / "v1"))


@pytest.mark.parametrize(
    ("version", "folder", "count"),
    [
        *((version, "score", 8) for version in (V1, V2)),
        *((version, folder, 4) for version in (V1, V2) for folder in ("harness", "training")),
        (V3, "score", 4),
        (V3, "harness", 10),
        (V4, "score", 4),
        (V4, "choices", 6),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_every_stored_value_of_a_record_is_read(version, folder, count):
    (path,) = (path for path in (version / folder).rglob("*.jsonl") if "tongue_tie" not in path.name)
    rows = {(row["id"], row["system"]): row for row in map(json.loads, path.read_bytes().splitlines())}
    records = [record for run in load_runs([version / folder]) for record in run.records]
    assert len(records) == len(rows) == count
    for record in records:
        row, again = rows[record.id, record.system], json.loads(json.dumps(record.to_dict()))
        again["scores"] = {key: again["scores"][key] for key in row["scores"]}  # those that need no model are added
        ours = row.keys() - OF_THE_HARNESS - {"format_version"}
        assert {key: again.get(key, "missing") for key in ours} == {key: row[key] for key in ours}
        arrays = record.pool_logprobs_bits, record.own_index, record.baseline_logprobs_bits
        redone = record_of(*arrays, pool_others=record.pool_others).values()
        need_more = {"copied_share", *(name for name, key in CAUSAL_KEYS.items() if key.needs)}  # than those two arrays
        keys = row.keys() & redone.keys() - need_more
        assert {key: redone[key] for key in keys} == pytest.approx({key: row[key] for key in keys}, abs=0.01)


def test_runs_and_audits_open_and_make_one_report():
    runs = [run for run in load_runs([V1]) if run.kind == "causal"]
    assert [(run.task, run.system, run.training and run.training.step) for run in runs] == [
        *(("cnn_dm_causal", None, None), ("score", "x", None), ("score", "y", None), ("score", None, 0))
    ]
    for run in runs:
        assert run.metrics["qaci"] == pytest.approx(sum(r.qaci for r in run.records) / len(run.records))
    command, task = (run.probe for run in load_runs([V1]) if run.kind == "probe")
    assert all((command.layers, command.lesion, command.patching, command.ladder, command.surface_forms))
    assert task.estimates["gap"].value == pytest.approx(command.estimates["gap"].value)
    assert {"Answers, token by token", "Interventions"} <= {section.title for section in report_sections([V1])}


@pytest.mark.usefixtures("stored", "no_environment_survey")
def test_the_harness_cache_spares_all_the_work(scored):
    results = from_the_cache("cnn_dm_causal", "articles.csv")
    assert scored == []
    assert results["results"]["cnn_dm_causal"]["qaci,none"] == pytest.approx(load_runs(["harness"])[0].metrics["qaci"])


@pytest.mark.usefixtures("stored")
def test_score_goes_on_from_unfinished_work_and_keeps_a_finished_run_of_other_definitions(scored, command):
    flags = "answers.csv --model model --device cpu --pool-size 2 --rating-column stars --baseline none --no-chat"
    assert "(version 1 against 2)" in command("score", *flags.split(), "--output", "score")
    assert command("score", *flags.split(), "--output", "interrupted") == 0
    assert len({request.answer for request in scored}) == 4
    found, expected = ([run.metrics["qaci"] for run in load_runs([path])] for path in ("interrupted", "score"))
    assert found == pytest.approx(expected, abs=1e-3)


@pytest.mark.usefixtures("stored")
def test_a_later_format_is_refused():
    path = Path("score/summary.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(CausalError, match=r"(?i)upgrade"):
        load_runs(["score"])


@pytest.fixture
def stored_v2(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(V2, tmp_path / "v2"))
    shutil.copytree(V1 / "model", "model")


@pytest.mark.usefixtures("stored_v2", "no_environment_survey")
def test_format_2_opens_and_its_cache_spares_all_the_work(scored):
    assert {"Answers, token by token", "Interventions"} <= {section.title for section in report_sections(["."])}
    assert all(record.source_traces for run in load_runs(".") for record in run.records)
    results = from_the_cache("retrieval_demo_causal", "questions.jsonl")
    assert scored == []
    expected = load_runs("harness")[0].metrics["qaci_context"]
    assert results["results"]["retrieval_demo_causal"]["qaci_context,none"] == pytest.approx(expected)


@pytest.mark.usefixtures("stored_v2")
def test_score_goes_on_from_format_2(scored, command):
    def requests_of(folder):
        scored.clear()
        flags = "answers.jsonl --model model --device cpu --pool-size 2 --attribute passages --rating-column good"
        assert command("score", *flags.split(), "--baseline", "none", "--no-chat", "--output", folder) == 0
        return len(scored)

    assert requests_of("new") - requests_of("interrupted") == 20
    found, expected = ([run.metrics["qaci_context"] for run in load_runs(path)] for path in ("interrupted", "score"))
    assert found == pytest.approx(expected, abs=1e-3)


@pytest.fixture
def stored_v3(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(V3, tmp_path / "v3"))
    shutil.copytree(V1 / "model", "model")


@pytest.mark.parametrize(("folder", "file"), [("probe", "items.jsonl"), ("harness", "*tongue_tie*.jsonl")])
def test_every_stored_value_of_format_3s_probe_is_read(folder, file):
    (path,) = (V3 / folder).glob(file)
    rows = [item for row in map(json.loads, path.read_bytes().splitlines()) for item in row.get("items", [row])]
    (run,) = (run for run in load_runs(V3 / folder) if run.kind == "probe")
    assert [asdict(prediction) for prediction in run.probe.predictions] == rows
    assert run.metrics["probe_acc"] == pytest.approx(sum(row["probe"] in row["right"] for row in rows) / len(rows))


@pytest.mark.usefixtures("stored_v3", "no_environment_survey")
def test_format_3_opens_and_its_cache_spares_all_the_work(monkeypatch):
    assert {run.task for run in load_runs("harness")} == {"choice_demo_causal", "choice_demo_tongue_tie"}
    assert {"Items", "Dependence on the reasoning"} <= {
        section.title
        for folder in ("score", *Path("harness").glob("results*"))
        for section in report_sections([folder])
    }
    asked = []
    for method in ("score_with_best", "span_states"):
        monkeypatch.setattr(TransformersBackend, method, lambda _, requests: asked.extend(requests) or iter(()))
    results = simple_evaluate(
        model="hf-causal",
        model_args={"pretrained": "model"},
        device="cpu",
        tasks=["choice_demo_causal", "choice_demo_tongue_tie"],
        task_manager=TaskManager(include_defaults=False, metadata={"permutations": 19, "checks": ["blind"]}),
        limit=10,
        use_cache="cache",
    )["results"]
    assert asked == []
    for run in load_runs("harness"):
        key = "probe_acc" if run.kind == "probe" else "qaci_margin"
        assert results[run.task][f"{key},none"] == pytest.approx(run.metrics[key])


@pytest.mark.usefixtures("stored_v3")
def test_score_goes_on_from_format_3(scored, command):
    def requests_of(folder):
        scored.clear()
        flags = "answers.jsonl --model model --device cpu --pool-size 2 --no-chat"
        assert command("score", *flags.split(), "--output", folder) == 0
        return len(scored)

    assert requests_of("new") - requests_of("interrupted") == 8
    found, expected = (load_runs(path)[0].metrics["reasoning_gain"] for path in ("interrupted", "score"))
    assert found == pytest.approx(expected, abs=1e-3)


def test_format_4_keeps_its_checks_outcomes_filters_and_probe(tmp_path):
    runs = {run.task: run for run in load_runs(V4)}
    assert runs.keys() == {"score", "multiple_choice_causal", "answers_demo_causal", "choice_demo_tongue_tie"}
    assert {"order 1", "bos", "texts"} <= runs["multiple_choice_causal"].records[0].variants.keys()
    written = runs["answers_demo_causal"]
    assert written.filters == ["strict", "first-letter"]
    assert all(record.outcome and record.filters["first-letter"]["outcome"] for record in written.records)
    assert written.metrics["exact_match_forced,first-letter"] is not None
    assert len(runs["choice_demo_tongue_tie"].probe.predictions) == 10
    assert {"Items", "Answers by outcome", "Controls"} <= {section.title for section in report_sections([V4])}
