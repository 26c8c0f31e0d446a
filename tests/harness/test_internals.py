"""The harness's private names that we rely on. After an upgrade of lm-eval, a failure here names the one that went."""

import inspect
import re
from importlib import import_module
from pathlib import Path

import datasets
import pytest
from lm_eval.api.task import ConfigurableTask
from lm_eval.models.huggingface import HFLM

import lm_eval_causal

HARNESS = Path(lm_eval_causal.__file__).with_name("harness")
MODULES = {"lm_eval.tasks._index": ("Kind", "TaskIndex"), "lm_eval.tasks._yaml_loader": ("load_yaml",)}
OF_TASKS = ("_instances", "_filters", "_metric_fn_list", "_aggregation_list", "_higher_is_better")
OF_MODELS = ("_max_length", "_rank", "_world_size", "_create_model", "_model")


@pytest.mark.parametrize(("module", "name"), [(module, name) for module, names in MODULES.items() for name in names])
def test_a_private_module_has_its_name(module, name):
    assert hasattr(import_module(module), name)


@pytest.mark.parametrize("name", OF_TASKS)
def test_a_stock_task_has_its_attribute(name):
    config = {"task": "t", "test_split": "test", "doc_to_text": "q", "doc_to_target": "q"}
    config["custom_dataset"] = lambda **_: {"test": datasets.Dataset.from_list([{"q": "a"}])}
    task = ConfigurableTask(config=config)
    task.build_all_requests()
    assert name in vars(task)


@pytest.mark.parametrize("name", OF_MODELS)
def test_stock_hf_still_uses_its_attribute(name):
    assert re.search(rf"self\.{name}\b", inspect.getsource(HFLM.__init__))


def test_these_are_all_and_one_file_uses_them():
    source = (HARNESS / "internals.py").read_text()
    assert set(re.findall(r"\b_[a-z]\w+", source)) == {*OF_TASKS, *OF_MODELS, *(m.rpartition(".")[2] for m in MODULES)}
    private = re.compile(rf"\.({'|'.join((*OF_TASKS, *OF_MODELS))})\b|lm_eval\.[\w.]*\b_|\b(lm|task|manager)\._")
    assert [path.name for path in HARNESS.glob("*.py") if private.search(path.read_text())] == ["internals.py"]
