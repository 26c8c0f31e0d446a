import logging
import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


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
