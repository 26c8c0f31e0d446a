"""When the machine gets in the way, there is one message that names the cause, and nothing is lost or left."""

import errno
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from fake import FakeBackend, run_rows
from filelock import FileLock

from lm_eval_causal import CausalError
from lm_eval_causal.data.lists import rows_from_lists
from lm_eval_causal.harness.model import CausalHFLM
from lm_eval_causal.scoring import cache


@pytest.fixture
def commands(tiny_folder, write_rows):
    return {
        "score": ("score", write_rows(), "--model", tiny_folder, "--max-new-tokens", 2),
        "probe": ("probe", "--demo", "--model", tiny_folder),
        "sweep": ("sweep", "--tasks", "news_demo_causal", "--models", tiny_folder),
        "report": ("report", Path(__file__).parents[1] / "fixtures/v1/training"),
        "leaderboard": ("leaderboard", Path(__file__).parents[1] / "fixtures/v1/training"),
    }


@pytest.mark.parametrize("name", ["score", "probe", "sweep", "report", "leaderboard"])
def test_a_name_that_is_too_long(command, commands, tmp_path, name):
    assert "too long. Choose a shorter name" in command(*commands[name], "--output", tmp_path / ("x" * 300))


@pytest.mark.parametrize("name", ["score", "probe", "sweep"])
def test_a_read_only_folder_is_found_before_the_model_loads(command, commands, tmp_path, monkeypatch, scored, name):
    def refuse(**_):  # permissions do not bind the root user, who may be running the tests
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)
    assert "Read-only file system" in command(*commands[name], "--output", tmp_path / "out")
    assert (scored, list((tmp_path / "out").iterdir())) == ([], [])


def test_a_full_disk_under_the_harness_cache(evaluate, tmp_path, monkeypatch):
    set_cache_hook = CausalHFLM.set_cache_hook

    def on_a_small_disk(lm, hook):
        set_cache_hook(lm, hook)
        lm.causal_cache.connection.execute("PRAGMA max_page_count = 6")

    with monkeypatch.context() as patch:
        patch.setattr(CausalHFLM, "set_cache_hook", on_a_small_disk)
        with pytest.raises(CausalError, match=r"disk is full.*Free some space"):
            evaluate(use_cache=str(tmp_path / "cache"), backend=FakeBackend())
    evaluate(use_cache=str(tmp_path / "cache"), backend=(backend := FakeBackend()))
    assert 0 < len(backend.scored) < 60


def test_what_a_killed_writer_left_is_removed(command, commands, tmp_path):
    script = "import os, pathlib, sys; from lm_eval_causal.store.files import write_jsonl\n"
    script += "write_jsonl(pathlib.Path(sys.argv[1]), (os._exit(1) for _ in [0]))"
    subprocess.run([sys.executable, "-c", script, tmp_path / "out/records.jsonl"], check=False)
    (left,) = (tmp_path / "out").iterdir()
    os.utime(left, (0, 0))  # a recent one may be another process's
    assert command(*commands["score"], "--output", tmp_path / "out") == 0
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["records.jsonl", "summary.json"]


def test_a_second_sweep_on_one_folder_is_refused(command, commands, tmp_path):
    with FileLock(tmp_path / "runs/.lock"):
        assert "Another sweep is running" in command(*commands["sweep"], "--output", tmp_path / "runs")


def test_one_large_pool_is_saved_and_shows_progress_while_it_is_scored(monkeypatch, capsys):
    class Watched(FakeBackend):
        def score(self, requests):
            for number, result in enumerate(super().score(requests)):
                if number == len(requests) // 2:
                    halfway.extend([len(saved), capsys.readouterr().err])
                yield result

    monkeypatch.setattr(cache, "SAVE_SECONDS", 0)
    monkeypatch.setattr("lm_eval_causal.core.progress._LOG_SECONDS", 0)
    saved, halfway, backend = {}, [], Watched()
    rows = rows_from_lists([f"Why {n}?" for n in range(40)], [f"So {n}" for n in range(40)])
    run_rows(backend, rows, saved, progress=True, pool_size=40)
    assert halfway[0] == 40 * 41 // 2
    assert re.search(r"4[6-9]%\|[^|]*\| of 40 answers", halfway[1])


def test_the_probes_task_shows_progress_in_a_log(evaluate, capsys):
    evaluate("tongue_tie_demo", metadata={"permutations": 19}, limit=1)
    log = capsys.readouterr().err
    assert all(f"{step}: 100%" in log for step in ("Reading tongue_tie_demo", "Fitting probes", "Controls"))


def test_only_the_command_itself_catches_sigterm(command, monkeypatch):
    def caught():
        return signal.getsignal(signal.SIGTERM) is signal.default_int_handler

    def app(**_):
        if not (child := os.fork()):
            os._exit(caught())
        sys.exit((caught(), os.waitpid(child, 0)[1]))

    monkeypatch.setattr("lm_eval_causal.cli.main.app", app)
    assert command() == (True, 0)
    assert not caught()
