"""The stock commands in processes of their own, from another folder, as a user runs them."""

import json
import os
import re
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress

import pytest
from harness_results import assert_same_scores
from tiny import save_tiny

from lm_eval_causal.analysis.loading import load_runs

# The stock command without its slow index of the stock tasks, where that index is not the point.
QUICK = """
from lm_eval.__main__ import cli_evaluate
from lm_eval.tasks import TaskManager
index = TaskManager.__init__
TaskManager.__init__ = lambda self, **options: index(self, include_defaults=False, **options)
cli_evaluate()
"""

# Exit handlers run in reverse order, so this one sees the threads that are left when Python starts to shut down.
THREADS_AT_EXIT = """
import atexit, os, pathlib
def save_thread_names():
    names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
    pathlib.Path(f"threads{os.environ['RANK']}.txt").write_text("".join(names))
atexit.register(save_thread_names)
"""


def python(folder, *arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True, timeout=300
    )


def logged(folder, task):
    (path,) = folder.glob(f"*/samples_{task}_*.jsonl")
    return {row["id"]: row for row in map(json.loads, path.read_bytes().splitlines())}


def test_the_main_job_with_the_default_model_and_then_its_report(tmp_path):
    task = "cnn_dm_causal" if os.environ.get("LM_EVAL_CAUSAL_DATA") else "news_demo_causal"
    data = {"LM_EVAL_CAUSAL_DATA": os.path.realpath(os.environ.get("LM_EVAL_CAUSAL_DATA", "."))}
    flags = "--tasks", task, "--model", "hf-causal", "--limit", 5, "--log_samples", "--output_path", "runs"
    done = python(tmp_path, "-m", "lm_eval", *flags, **data)
    assert done.returncode == 0, done.stderr
    assert "uses EleutherAI/pythia-70m" in done.stderr
    assert "plain path" not in done.stderr
    assert re.search(r"\|qaci +\|.*Pearson +Spearman.*ROUGE-L", done.stdout, re.DOTALL)
    assert len(done.stdout.splitlines()) < 35
    assert f"{task}, pythia-70m: ROUGE-L" in done.stdout
    assert "Neither is quality" in done.stdout
    assert "So few documents give rough means" in done.stdout

    (run,) = load_runs([tmp_path / "runs" / "EleutherAI__pythia-70m"])
    assert (run.model.dtype, len(run.records), run.metrics["empty_answers"]) == ("float32", 5, 0)
    assert run.metrics["qaci"] == pytest.approx(sum(record.qaci for record in run.records) / 5)
    assert run.metrics["qaci"] > 0
    assert all(record.pool_logprobs_bits.shape == (10, record.answer_tokens) for record in run.records)
    assert python(tmp_path, "-m", "lm_eval_causal.cli", "report", "runs", "--output", "report.html").returncode == 0
    assert "pythia-70m" in (tmp_path / "report.html").read_text()


@pytest.fixture(scope="module")
def quick(tmp_path_factory):
    """A folder with the script and a model, the flags of a run, and that run's samples from one process."""
    folder = tmp_path_factory.mktemp("quick")
    (folder / "quick.py").write_text(QUICK)
    flags = [
        *("--model", "hf-causal", "--model_args", f"pretrained={save_tiny(folder / 'model')}", "--device", "cpu"),
        *("--tasks", "openended_difficulty", "--metadata", '{"pool_size": 5}', "--log_samples"),
        *("--gen_kwargs", "max_gen_toks=12,do_sample=True,temperature=1.0"),
    ]
    done = python(folder, "quick.py", *flags, "--limit", 100, "--output_path", "whole")
    assert done.returncode == 0, done.stderr
    return folder, flags, logged(folder / "whole", "openended_difficulty")


def test_a_mistake_in_the_stock_command_is_one_message(tmp_path):
    flags = "--tasks", "news_demo_causal", "--model", "dummy", "--metadata", '{"poolsize": 2}'
    done = python(tmp_path, "-m", "lm_eval", *flags)
    assert done.returncode == 1
    assert done.stderr.endswith("Error: Unknown option 'poolsize'. Did you mean pool_size?\n")
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("limit", [3, 23])  # less than a block, and an odd number of blocks
def test_two_processes_give_the_scores_of_one(quick, limit):
    folder, flags, whole = quick
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launch = "-m", "torch.distributed.run", "--nproc_per_node", 2, "--master_addr", "127.0.0.1", "--master_port", port
    (folder / "watched.py").write_text(THREADS_AT_EXIT + QUICK)
    done = python(folder, *launch, "watched.py", *flags, "--limit", limit, "--output_path", f"two{limit}")
    assert done.returncode == 0, done.stderr
    for rank in (0, 1):  # a thread of gloo's that is still there can abort the process
        assert "gloo" not in (folder / f"threads{rank}.txt").read_text()
    found = logged(folder / f"two{limit}", "openended_difficulty")
    assert sorted(sample["doc_id"] for sample in found.values()) == list(range(limit))
    assert_same_scores(found, whole)
    assert f"of {limit // 2 if limit < 5 else 13} " in done.stderr  # the first process's progress shows only its share


def cache_entries(path):
    """Each entry's row number in its table, which rises if the entry is written again."""
    with suppress(sqlite3.Error), closing(sqlite3.connect(path)) as connection:
        tables = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        return {row for (name,) in tables for row in connection.execute(f'SELECT key, rowid FROM "{name}"')}
    return set()


def test_a_killed_run_resumes_to_the_same_scores_without_redoing_its_work(quick):
    folder, flags, whole = quick
    command = ["quick.py", *flags, "--limit", "100", "--use_cache", "cache", "--output_path", "resumed"]
    with subprocess.Popen([sys.executable, *command], cwd=folder, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and len(cache_entries(folder / "cache_rank0.db")) < 100:
            time.sleep(0.02)
        process.kill()
    assert not (folder / "resumed").exists()
    before = cache_entries(folder / "cache_rank0.db")
    assert python(folder, *command).returncode == 0
    assert len(before) >= 100
    assert before < cache_entries(folder / "cache_rank0.db")
    found = logged(folder / "resumed", "openended_difficulty")
    assert len(found) == 100
    assert_same_scores(found, whole)


@pytest.mark.parametrize(("switch", "registered"), [("0", "True"), ("1", "False")])
def test_the_hook_is_light_and_has_an_off_switch(tmp_path, switch, registered):
    script = (
        "import sys; print(sorted({'numpy', 'lm_eval', 'lm_eval_causal.core.errors'} & set(sys.modules)));"
        "import lm_eval.models; from lm_eval.api.registry import model_registry; print('hf-causal' in model_registry)"
    )
    assert python(tmp_path, "-c", script, LM_EVAL_CAUSAL_NO_HOOK=switch).stdout.split() == ["[]", registered]


def test_the_hook_works_where_our_package_is_the_first_to_import_the_harness(tmp_path):
    script = (
        "import sys, lm_eval_causal.harness.patches, lm_eval_causal.harness.internals; print('lm_eval' in sys.modules);"
        "from lm_eval_causal import CausalTask; from lm_eval.tasks import TaskManager;"
        "print('news_demo_causal' in TaskManager(include_defaults=False).all_tasks)"
    )
    done = python(tmp_path, "-c", script)
    assert (done.stdout.split(), done.stderr) == (["False", "True"], "")
