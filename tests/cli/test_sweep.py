import json
import sys

import pytest
from tiny import save_tiny

from lm_eval_causal.analysis.loading import load_runs
from lm_eval_causal.cli.main import main
from lm_eval_causal.training.checkpoints import on_the_hub
from lm_eval_causal.training.sweep import Sweep


@pytest.fixture
def sweep(tmp_path, monkeypatch, no_environment_survey):
    def run(*flags, tasks="openended_difficulty"):
        common = ["--tasks", tasks, "--limit", 4, "--gen-kwargs", "max_gen_toks=4", "--output", tmp_path / "runs"]
        monkeypatch.setattr(sys, "argv", ["lm-eval-causal", "sweep", *map(str, [*common, *flags])])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code

    return run


def test_it_goes_past_a_failure_skips_what_is_finished_and_ranks(sweep, tmp_path, capsys):
    for step in (2, 10, 30):
        save_tiny(tmp_path / "out" / f"checkpoint-{step}", seed=step)
    (tmp_path / "out/checkpoint-2/trainer_state.json").write_text(json.dumps({"global_step": 2, "epoch": 0.5}))
    (tmp_path / "out/checkpoint-10/model.safetensors").write_text("cut short")
    flags = "--checkpoints", tmp_path / "out", "--seeds", "0,1"

    assert "2 of 6 runs failed" in sweep(*flags)
    assert "openended_difficulty: 4 documents" in capsys.readouterr().out
    first = load_runs([tmp_path / "runs"])
    found = sorted((run.training.step, run.training.epoch, run.signature.parts["pool_seed"]) for run in first)
    assert found == [(2, 0.5, "0"), (2, 0.5, "1"), (30, None, "0"), (30, None, "1")]

    save_tiny(tmp_path / "out/checkpoint-10")
    assert sweep(*flags) == 0
    second = load_runs([tmp_path / "runs"])
    assert len(second) == 6
    assert {run.date for run in first} < {run.date for run in second}


def test_a_changed_option_is_not_taken_for_finished(sweep, tmp_path):
    model = save_tiny(tmp_path / "model")
    assert sweep("--models", model) == sweep("--models", model, "--metadata", '{"pool_size": 2}') == 0
    assert sorted(run.signature.parts["pool_size"] for run in load_runs([tmp_path / "runs"])) == ["10", "2"]


def test_a_revision_reaches_the_model_and_the_run(sweep, tmp_path):
    assert sweep("--models", save_tiny(tmp_path / "model"), "--revisions", "step8") == 0
    (run,) = load_runs([tmp_path / "runs"])
    assert (run.model.revision, run.training.step) == ("step8", 8)
    assert on_the_hub(["m"], ["main"])[0].training is None


@pytest.mark.parametrize(
    ("flags", "tasks", "message"),
    [
        ([], "openended_length", "nothing to run"),
        (["--revisions", "step1"], "openended_length", "--models"),
        (["--checkpoints", "no/such"], "openended_length", "not a folder"),
        (["--models", "m", "--seeds", "a"], "openended_length", "whole numbers"),
        (["--models", "m", "--metadata", '{"poolsize": 2}'], "openended_length", "pool_size"),
        (["--models", "m"], "openended_lenght", "Use openended_length"),
    ],
)
def test_mistakes_stop_it_before_any_model_loads(sweep, flags, tasks, message):
    assert message in sweep(*flags, tasks=tasks)


def test_a_data_file_under_the_home_folder_is_watched_for_edits(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    sweep = Sweep(["news_demo_causal"], tmp_path / "runs", [0], {"data_file": "~/rows.csv"}, {}, {}, None)
    (tmp_path / "rows.csv").write_text("one")
    before = sweep._task_files("news_demo_causal")
    (tmp_path / "rows.csv").write_text("one more")
    assert sweep._task_files("news_demo_causal") != before
