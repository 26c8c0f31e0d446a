"""The examples, run as their readers would run them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from lm_eval_causal import load_runs
from studies import broken_models

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"


@pytest.fixture(autouse=True)
def _commands_on_path(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


def test_the_notebook_runs_and_shows_coloured_tokens(tmp_path):
    shutil.copy(EXAMPLES / "answers.csv", tmp_path)
    notebook = nbformat.read(EXAMPLES / "explore.ipynb", as_version=4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    river, refusal, table, lowest = (output.data["text/html"] for output in outputs if "execution_count" in output)
    assert "> Cairo</span>" in river
    assert "> sorry</span>" in refusal
    assert "rating_stars" in table
    assert "background: rgba" in lowest


def test_the_ci_job_fails_a_checkpoint_that_learnt_one_reply(tmp_path, command):
    broken = broken_models.make("canned-reply", tmp_path)
    done = subprocess.run([EXAMPLES / "ci_gate.sh", broken], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 3, done.stderr
    assert "FAIL: NEW is worse than BASE" in done.stdout
    assert "nearly all are alike" in done.stdout
    base, new = (load_runs(tmp_path / "gate" / side)[0].metrics for side in ("base", "new"))
    for share in ("qaci_share", "qaci_pool_share"):
        assert base[share] > 0.1 > new[share]
    assert command("compare", tmp_path / "gate/base", tmp_path / "gate/base") == 0


def test_every_benchmark_and_study_can_be_imported():
    script = """
import importlib, pkgutil, studies
from benchmarks.__main__ import PARTS
for module, function, _ in PARTS.values():
    getattr(importlib.import_module(f"benchmarks.{module}"), function)
for module in pkgutil.iter_modules(studies.__path__):
    importlib.import_module(f"studies.{module.name}")
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_the_gpu_check_passes_at_a_toy_size_without_the_harness():
    script = "import sys; sys.modules['lm_eval'] = None; from benchmarks.__main__ import main; main()"
    words = [sys.executable, "-c", script, "gpu", "--device", "cpu"]
    done = subprocess.run(words, cwd=ROOT, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout.count("| ok |")) == (0, 12), done.stdout + done.stderr


def test_the_gpu_check_fails_where_attention_is_wrong(monkeypatch, capsys):
    from benchmarks import gpu
    from lm_eval_causal.backends.hf import kernels, tree_attention

    monkeypatch.setattr(tree_attention, "final_output", lambda spec, own, other=None: kernels.final_output(spec, own))
    with pytest.raises(SystemExit, match="A check failed"):
        gpu.run("cpu")
    assert "FAILED" in capsys.readouterr().out
