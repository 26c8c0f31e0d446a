import json
import pickle

import pytest
from lm_eval.tasks import TaskManager
from tiny import save_tiny
from typer.testing import CliRunner

from lm_eval_causal import load_runs
from lm_eval_causal.backends.hf.backend import TransformersBackend
from lm_eval_causal.cli.main import app
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.data.sources import load
from lm_eval_causal.harness.model import CausalHFLM
from lm_eval_causal.harness.requests import FOR_THE_TABLE

TASK = "cladder_tongue_tie"
ROWS = load("tongue_tie_demo").rows


@pytest.fixture
def options(write_rows):
    return {"data_file": write_rows(ROWS[:6] + ROWS[48:50]), "permutations": 19}


@pytest.fixture
def run(evaluate, options):
    return lambda metadata=None, **flags: evaluate(TASK, metadata=options | (metadata or {}), **flags)


def table(results):
    return {key.removesuffix(",none"): value for key, value in results["results"][TASK].items() if "," in key}


def samples(results):
    return {sample["id"]: sample for sample in results["samples"][TASK]}


def test_the_task_gives_the_commands_numbers(run, options, tiny_folder, tmp_path):
    results = run(apply_chat_template=True)
    flags = ["--data-file", options["data_file"], "--permutations", "19", "--chat", "--quick"]
    CliRunner().invoke(app, ["probe", "--model", tiny_folder, "--output", str(tmp_path / "out"), *flags])
    (tmp_path / "results_2030-01-01T00.json").write_text(json.dumps(results, default=str, allow_nan=False))
    command, task = sorted(load_runs([tmp_path]), key=lambda audit: not audit.probe.layers)
    assert (task.signature, task.probe.groups, task.model.chat_template) == (
        command.signature,
        command.probe.groups,
        command.model.chat_template,
    )
    for name, found in task.probe.estimates.items():
        expected = command.probe.estimates[name]
        assert (found.value, found.lo, found.hi) == pytest.approx((expected.value, expected.lo, expected.hi), abs=1e-5)
    found = table(results)
    assert (found["gap_lo"], found["gap_hi"]) == pytest.approx(
        (task.probe.estimates["gap"].lo, task.probe.estimates["gap"].hi)
    )
    assert found["tongue_tie"] - found["parrot"] == pytest.approx(found["gap"])
    assert all(sample["arguments"][0][0].startswith("<s>[user]") for sample in samples(results).values())


@pytest.mark.parametrize("flags", [{"limit": 1}, {"samples": {TASK: [2, 0]}}])
def test_a_document_does_not_depend_on_the_others(run, flags):
    whole, results = samples(run()), run(**flags)
    assert 0 < len(samples(results)) < len(whole)
    for name, sample in samples(results).items():
        assert sample["doc_id"] == whole[name]["doc_id"]
        assert sample["items"] == [pytest.approx(item, abs=1e-2) for item in whole[name]["items"]]
    assert results["configs"][TASK]["metadata"]["probe_run"]["data"]["limit"] == len(samples(results))


def test_processes_share_the_documents_and_give_the_same_table(run, options, tiny_folder):
    lm, parts = CausalHFLM(tiny_folder), []
    task = TaskManager(include_defaults=False, metadata=options).load([TASK])["tasks"][TASK]
    for rank in (1, 0):
        task.build_all_requests(rank=rank, world_size=2)
        lm.causal_requests(task.instances)
        parts += [
            dict(task.process_results(doc, []).items())[FOR_THE_TABLE]
            for _, doc in task.doc_iterator(rank=rank, world_size=2)
        ]
    found = task.table(pickle.loads(pickle.dumps(parts)), {}, "none")
    expected = table(run())
    for key in ("probe_acc", "output_acc", "gap_stderr", "shuffled_p", "stories"):
        assert found[key] == pytest.approx(expected[key], abs=1e-5)
    with pytest.raises(InputError, match="2 processes cannot share 1"):
        task.build_all_requests(limit=1, rank=0, world_size=2)


def test_the_cache_serves_only_the_same_model_and_prompts(run, tmp_path, monkeypatch):
    reads, read, cache = [], TransformersBackend.hidden_states, str(tmp_path / "cache")
    monkeypatch.setattr(
        TransformersBackend, "hidden_states", lambda *args, **kwargs: reads.append(1) or read(*args, **kwargs)
    )
    assert table(run(use_cache=cache, limit=2)) == table(run(use_cache=cache, limit=2))
    assert len(reads) == 1
    run(use_cache=cache, limit=2, apply_chat_template=True)
    run(use_cache=cache, limit=2, model_args={"pretrained": save_tiny(tmp_path / "other", seed=1)})
    assert len(reads) == 3


def test_a_system_instruction_reaches_the_prompt_and_the_signature(run):
    (sample,) = samples(run(limit=1, system_instruction="Be brief.")).values()
    assert sample["arguments"][0][0].startswith("Be brief.\n\nImagine")
    assert "|system:" in sample["signature"]


def test_predict_only_logs_the_answers_alone(run):
    (plain,), (predicted,) = (samples(run(limit=1, predict_only=only)).values() for only in (False, True))
    assert predicted["filtered_resps"] == plain["filtered_resps"]
    assert "items" not in predicted


def test_the_demo_needs_no_data(evaluate):
    results = evaluate("tongue_tie_demo", metadata={"permutations": 19}, limit=1)
    assert results["configs"]["tongue_tie_demo"]["metadata"]["probe_run"]["data"]["source"] == "the bundled data"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"num_fewshot": 2}, "Leave out --num_fewshot"),
        ({"metadata": {"permutation": 50}}, "Did you mean permutations"),
        ({"model": "hf"}, "Use --model hf-causal"),
        ({"samples": {TASK: [99]}}, "distinct numbers"),
    ],
)
def test_what_cannot_work_is_refused_with_a_reason(run, flags, message):
    with pytest.raises(InputError, match=message):
        run(**flags)
