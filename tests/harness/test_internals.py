"""The harness's private names that we rely on. After an upgrade of lm-eval, a failure here names the one that went."""

import inspect
import re
from importlib import import_module
from pathlib import Path

import datasets
import lm_eval
import pytest
from lm_eval.api.task import ConfigurableTask
from lm_eval.models.huggingface import HFLM

import lm_eval_causal

HARNESS = Path(lm_eval_causal.__file__).with_name("harness")
MODULES = {"lm_eval.tasks._index": ("Entry", "Kind", "TaskIndex"), "lm_eval.tasks._yaml_loader": ("load_yaml",)}
OF_TASKS = ("_config", "_instances", "_filters", "_metric_fn_list", "_aggregation_list", "_higher_is_better")
OF_MODELS = ("_max_length", "_rank", "_world_size", "_create_model", "_model")
OF_THE_INDEX = ("_iter_yaml_files", "_seen")  # test_task_index.py uses them
CALLED = {
    "_loglikelihood_tokens": "api/model.py",
    "_model_generate": "models/vllm_causallms.py",
    "_load_spec": "tasks/manager.py",
    "_compute_task_aggregations": "evaluator_utils.py",
}


@pytest.mark.parametrize(("module", "name"), [(module, name) for module, names in MODULES.items() for name in names])
def test_a_private_module_has_its_name(module, name):
    assert hasattr(import_module(module), name)


def test_the_index_has_the_kinds_that_we_name():
    assert {kind.name for kind in import_module("lm_eval.tasks._index").Kind} >= {"TASK", "PY_TASK", "GROUP"}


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


@pytest.mark.parametrize(("name", "file"), CALLED.items())
def test_the_harness_still_calls_what_we_replace(name, file):
    assert re.search(rf"(?<!def )\b{name}\(", (Path(lm_eval.__file__).parent / file).read_text(encoding="utf-8"))


def test_these_are_all_and_one_file_uses_them():
    source = (HARNESS / "internals.py").read_text()
    names = (*OF_TASKS, *OF_MODELS, *OF_THE_INDEX, *CALLED)
    assert set(re.findall(r"\b_[a-z]\w+", source)) == {*names, *(module.rpartition(".")[2] for module in MODULES)}
    private = re.compile(rf"\.({'|'.join(names)})\b|lm_eval\.[\w.]*\b_[a-z]|\b(lm|manager)\._")
    assert [path.name for path in HARNESS.glob("*.py") if private.search(path.read_text())] == ["internals.py"]
