"""The stored index of the harness's tasks equals a fresh one after any change, and only our models' runs use it."""

from unittest.mock import patch

import pytest
from lm_eval import simple_evaluate
from lm_eval.config.evaluate_config import EvaluatorConfig
from lm_eval.tasks._index import TaskIndex

from lm_eval_causal.harness import internals, task_index

FILES = {
    "tasks/one.yaml": "task: one\ntag: both\ninclude: _template",
    "tasks/_template": "include: ../outside\ndoc_to_text: !function utils.text",
    "outside": "num_fewshot: 1",
    "tasks/deep/two.yaml": "task: two\ntag: [both]\nlabels: {1: a}",
    "tasks/group.yaml": "group: all\ntask: [one, two]",
    "tasks/broken.yaml": "task: broken\ninclude: missing",
}
CHANGES = {
    "edited": ("tasks/deep/two.yaml", "task: owt\ntag: [both]\nlabels: {1: a}"),
    "added": ("tasks/new/three.yaml", "task: three"),
    "removed": ("tasks/group.yaml", None),
    "template edited": ("tasks/_template", "tag: more"),
    "included from outside": ("outside", "num_fewshot: 2"),
    "missing include added": ("tasks/missing", "num_fewshot: 3"),
}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def without_parsing(folder):
    with patch.object(internals, "index_tasks", None):
        return task_index.stored_index(folder)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """It stands for the harness's own."""
    monkeypatch.setattr(task_index.pooch, "os_cache", lambda _: tmp_path / "cache")
    monkeypatch.setattr(task_index, "stock_folder", lambda: tmp_path / "tasks")
    for name, text in FILES.items():
        write(tmp_path / name, text)
    return tmp_path / "tasks"


@pytest.mark.parametrize(("name", "text"), CHANGES.values(), ids=CHANGES)
def test_the_index_is_built_once_and_again_after_a_change(folder, name, text):
    before = task_index.stored_index(folder)
    assert without_parsing(folder) == before == TaskIndex.build([folder])
    if text is None:
        (folder.parent / name).unlink()
    else:
        write(folder.parent / name, text)
    assert task_index.stored_index(folder) == TaskIndex.build([folder]) != before


@pytest.mark.parametrize("damage", [b"", b"\x80\x04K\x01.", b"cos\ngetcwd\n(tR."], ids=["empty", "a number", "code"])
def test_a_damaged_store_is_replaced(folder, damage):
    expected = task_index.stored_index(folder)
    (stored,) = folder.parent.glob("cache/*/*")
    stored.write_bytes(damage)
    assert task_index.stored_index(folder) == without_parsing(folder) == expected


def test_a_store_that_cannot_be_written_is_passed_over(folder):
    write(folder.parent / "cache", "a file in place of the folder")
    assert task_index.stored_index(folder) == TaskIndex.build([folder])


def test_a_users_task_replaces_a_stored_one_with_a_warning(folder, caplog):
    paths = [folder, folder.parent / "mine"]
    write(paths[1] / "one.yaml", "task: one")
    found = task_index.build_index(TaskIndex.build, paths)
    assert "overrides" in caplog.text
    assert found == TaskIndex.build(paths)


@pytest.mark.parametrize(("model", "is_ours"), [("hf-causal", True), ("dummy", False)])
def test_only_a_run_of_our_models_uses_it(model, is_ours, tiny_folder, monkeypatch):
    def stop(name):
        def build(*_):
            raise LookupError(name)

        return build

    monkeypatch.setattr(task_index, "stored_index", stop("stored"))
    monkeypatch.setattr(TaskIndex, "build", staticmethod(stock := stop("fresh")))
    expected = "stored" if is_ours else "fresh"
    with pytest.raises(LookupError, match=expected):
        EvaluatorConfig(model=model, tasks=["arc_easy"]).process_tasks()
    with pytest.raises(LookupError, match=expected):
        simple_evaluate(model=model, model_args={"pretrained": tiny_folder}, tasks=["arc_easy"], device="cpu")
    assert TaskIndex.build is stock
