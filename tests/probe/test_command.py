import json
from dataclasses import asdict
from pathlib import Path

import pytest
from tiny import save_tiny
from typer.testing import CliRunner

from lm_eval_causal import load_runs
from lm_eval_causal.cli.main import app
from lm_eval_causal.core.errors import InputError, ModelError
from lm_eval_causal.data.sources import load
from lm_eval_causal.store.files import read_jsonl, write_jsonl
from lm_eval_causal.store.predictions import Prediction

STORED = Path(__file__).parents[1] / "fixtures" / "v1" / "probe"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("llama"))


@pytest.fixture
def probe(model, tmp_path):
    def run(*flags, model=model):
        arguments = ["probe", "--model", model, "--output", tmp_path / "out", "--permutations", 19, *flags]
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)

    return run


@pytest.fixture
def stories(tmp_path):
    write_jsonl(path := tmp_path / "stories.jsonl", load("tongue_tie_demo").rows[:8])
    return path


def test_the_whole_audit_is_stored_and_explained(probe, stories, tmp_path):
    result = probe("--data-file", stories, "--chat")
    (audit,) = load_runs([tmp_path / "out"])
    assert (audit.task, audit.model.prompt_variant, len(audit.probe.ladder)) == ("stories", "chat", 6)
    assert audit.probe.patching["corrected"]["self"].value == 0
    assert all(text in result.output for text in ("Lesion", "Patching", "Ways to ask", "Verdict", audit.signature))
    tested = [row for row in read_jsonl(tmp_path / "out" / "items.jsonl") if row["arm"] == "test"]
    right = [(row["probe"] > 0) == row["label"] for row in tested]
    assert audit.probe.estimates["probe_acc"].value == sum(right) / len(right)
    assert audit.metrics["probe_acc"] == audit.to_pandas().query("arm == 'test'").eval("(probe > 0) == label").mean()


@pytest.mark.parametrize(
    ("has_template", "flags", "variant"), [(True, [], "chat"), (True, ["--no-chat"], "base"), (False, [], "base")]
)
def test_the_chat_template_is_used_wherever_there_is_one(
    probe, stories, tmp_path, caplog, has_template, flags, variant
):
    folder = save_tiny(tmp_path / "model")
    if not has_template:
        (tmp_path / "model" / "chat_template.jinja").unlink()
    result = probe("--data-file", stories, "--quick", *flags, model=folder)
    (audit,) = load_runs([tmp_path / "out"])
    assert audit.model.prompt_variant == variant
    assert "chat template" not in result.output + caplog.text


def test_own_items_get_one_probe_and_its_controls(probe, tmp_path):
    rows = [
        {"prompt": f"Is {n} {'odd' if n % 2 else 'even'}?", "label": n % 2, "split": "test" if n % 5 == 0 else "train"}
        | {"group": n}
        for n in range(40)
    ]
    write_jsonl(tmp_path / "own.jsonl", rows)
    assert "Interventions were skipped" in probe("--items", tmp_path / "own.jsonl").output
    (audit,) = load_runs([tmp_path / "out"])
    assert (audit.probe.train_items, audit.probe.groups, audit.probe.estimates["text_only_acc"].value) == (32, 8, 1)
    assert sum(row["chosen_by"] for row in audit.probe.layers) == 1
    assert "reversed_acc" not in audit.probe.estimates


def test_another_audit_is_replaced_only_when_asked(probe, tmp_path):
    probe("--demo", "--label", "answer")
    with pytest.raises(InputError, match="--overwrite"):
        probe("--demo", "--label", "answer", "--seed", 1)
    probe("--demo", "--label", "answer", "--seed", 1, "--overwrite")
    (audit,) = load_runs([tmp_path / "out"])
    assert audit.task == "tongue_tie_demo_answers"
    assert "label:answer" in audit.signature
    assert "seed:1" in audit.signature


def test_an_interrupted_audit_reads_no_prompt_twice(probe, stories, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    flags = "--data-file", stories, "--quick", "--overwrite"
    with monkeypatch.context() as patch:
        patch.setattr("lm_eval_causal.probe.cladder.examination.cross_fit", interrupt)
        assert probe(*flags).exit_code == 130
    monkeypatch.setattr("lm_eval_causal.backends.hf.backend.TransformersBackend.hidden_states", interrupt)
    assert probe(*flags).exit_code == 0


def test_other_results_are_never_replaced(probe, tmp_path):
    write_jsonl(tmp_path / "out" / "summary.json", [{"metrics": {}}])
    with pytest.raises(InputError, match="another kind"):
        probe("--demo", "--overwrite")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--items", "x.csv"], "Give one of them"),
        (["--rank", 0], "--rank must be"),
        (["--permutations", 5], "at least 19"),
        (["--quick", "--layer", 1], "no lesion or patching to apply --layer"),
    ],
)
def test_mistakes_are_caught_before_the_model_loads(probe, flags, message):
    with pytest.raises(InputError, match=message):
        probe("--demo", *flags, model="no-such-folder/")


def test_a_layer_or_model_that_cannot_be_probed_is_refused(probe, tmp_path):
    with pytest.raises(InputError, match="from 1 to 2"):
        probe("--demo", "--layer", 3)
    with pytest.raises(ModelError, match="encoder-decoder"):
        probe("--demo", model=save_tiny(tmp_path / "t5", "t5"))


def test_stored_results_of_format_1_still_open():
    (command,), (task,) = (load_runs([STORED / name]) for name in ("command", "harness"))
    assert command.signature == task.signature
    (table,) = json.loads(task.path.read_text())["results"].values()
    for name, found in task.probe.estimates.items():
        stored = command.probe.estimates[name]
        assert found.value == table[f"{name},none"]
        assert (found.value, found.lo, found.hi) == pytest.approx((stored.value, stored.lo, stored.hi), abs=1e-5), name
    assert len(task.probe.estimates) == 20
    written = json.loads((STORED / "command" / "summary.json").read_text())
    for part in ("estimates", "layers", "lesion", "patching", "ladder", "surface_forms"):
        assert json.loads(json.dumps(getattr(command.probe, part), default=asdict)) == written[part]
    assert command.probe.lesion["conditions"]["commonsense"]["kl_change"].value < 0
    predictions = [Prediction(**row) for row in read_jsonl(STORED / "command" / "items.jsonl")]
    assert (
        sum(item.arm == "test" for item in predictions)
        == command.probe.estimates["gap"].n
        == task.probe.estimates["gap"].n
    )


@pytest.mark.parametrize(("change", "message"), [({"format_version": 99}, "Upgrade"), ({"estimates": {}}, "damaged")])
def test_a_newer_or_damaged_summary_is_named(tmp_path, change, message):
    summary = json.loads((STORED / "command" / "summary.json").read_text()) | change
    (tmp_path / "summary.json").write_text(json.dumps(summary))
    with pytest.raises(InputError, match=message):
        load_runs([tmp_path])
