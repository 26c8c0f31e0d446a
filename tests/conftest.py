import gc
import json
import logging
import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from lm_eval import simple_evaluate
from lm_eval.tasks import TaskManager
from tiny import save_tiny

from lm_eval_causal.harness.model import CausalHFLM

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

ARTICLES = [
    {
        "id": f"a{n}",
        "article": f"Town {n} opened {n * 7} parks" + " today" * (n % 4),
        "highlights": f"{n * 7} parks a b",
    }
    for n in range(12)
]


def pytest_collection_finish():
    """Keep the garbage collector from scanning the imported libraries again and again."""
    gc.freeze()


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real data sets, which the project may not ship."""
    folder = os.environ.get("LM_EVAL_CAUSAL_DATA")
    if not folder:
        pytest.skip("LM_EVAL_CAUSAL_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture
def no_environment_survey(monkeypatch):
    """The harness's list of installed packages and its question to the hub take a second a run, and test nothing."""
    monkeypatch.setattr("lm_eval.evaluator.add_env_info", lambda results: None)
    monkeypatch.setattr("lm_eval.models.huggingface.HFLM.get_model_info", lambda self: {})


@pytest.fixture(autouse=True)
def _logger_as_imported():
    """Our command gives the package's logger a level and a handler, which must not reach the next test."""
    yield
    logger = logging.getLogger("lm_eval_causal")
    logger.setLevel(logging.NOTSET)
    logger.handlers = []


@pytest.fixture
def scored(monkeypatch):
    """The requests that real models are asked to score, for tests of a door that loads its model itself."""
    from lm_eval_causal.backends.hf.backend import TransformersBackend

    seen, score = [], TransformersBackend.score
    monkeypatch.setattr(TransformersBackend, "score", lambda self, new: seen.extend(new) or score(self, new))
    return seen


@pytest.fixture
def command(monkeypatch):
    """Runs `lm-eval-causal`, and returns what it exits with: a number, or its message."""
    from lm_eval_causal.cli.main import main

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["lm-eval-causal", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code

    return run


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("llama"))


@pytest.fixture
def write_rows(tmp_path):
    def write(rows=ARTICLES, name="rows.jsonl"):
        path = tmp_path / name
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return str(path)

    return write


@pytest.fixture
def evaluate(tiny_folder, write_rows, no_environment_survey):
    """The harness's own entry point, on a tiny model and, for the summary task, twelve short articles."""

    def run(*tasks, metadata=None, model="hf-causal", model_args=None, gen_kwargs=None, rows=ARTICLES, **flags):
        if "backend" in flags:  # in place of the model's own
            model = CausalHFLM(tiny_folder, **model_args or {})
            model.causal_backend = flags.pop("backend")
        metadata = {"pool_size": 4} | ({} if tasks else {"data_file": write_rows(rows)}) | (metadata or {})
        return simple_evaluate(
            model=model,
            model_args={"pretrained": tiny_folder} | (model_args or {}),
            tasks=list(tasks) or ["cnn_dm_causal"],
            task_manager=TaskManager(include_defaults=False, metadata=metadata),
            gen_kwargs={"max_gen_toks": 6} | (gen_kwargs or {}),
            **{"device": "cpu", "bootstrap_iters": 10} | flags,
        )

    return run
