import json

import pytest
from lm_eval import simple_evaluate
from lm_eval.tasks import TaskManager
from tiny import save_tiny

from lm_eval_causal.harness.model import CausalHFLM

ARTICLES = [
    {
        "id": f"a{n}",
        "article": f"Town {n} opened {n * 7} parks" + " today" * (n % 4),
        "highlights": f"{n * 7} parks a b",
    }
    for n in range(12)
]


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
