"""NAME_causal for a user's tasks, groups and tags, against stock `hf` on NAME."""

import json

import numpy as np
import pytest
import yaml
from harness.tasks import CHOICE_ROWS, metrics
from harness_results import table
from lm_eval import simple_evaluate
from lm_eval.tasks import TaskManager

from lm_eval_causal import CausalError, load_runs

pytestmark = pytest.mark.usefixtures("no_environment_survey")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")

    def write(name, rows=None, **config):
        if rows:
            (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
            data = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(folder / f"{name}.jsonl")}}}
            config = {"task": name, "test_split": "test", "doc_to_text": "Q: {{ask}}\nA:", **data, **config}
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(config))

    choice = {"output_type": "multiple_choice", "doc_to_choice": "options", "doc_to_target": "gold"}
    write("cats", CHOICE_ROWS[:6], **choice, metric_list=metrics("acc"), tag="pets")
    write("dogs", CHOICE_ROWS[6:], **choice, metric_list=metrics("acc"), tag="pets")
    write("birds", CHOICE_ROWS, **choice)
    write("birds_causal", CHOICE_ROWS[:2], **choice)
    write("zoo", group="zoo", task=["cats", "dogs"], aggregate_metric_list=[{"metric": "acc", "weight_by_size": True}])
    write("prose", CHOICE_ROWS, output_type="loglikelihood_rolling", doc_to_text="", doc_to_target="ask")
    generation = {"until": ["e"], "max_gen_toks": 5}
    write("essay", CHOICE_ROWS, doc_to_target="ask", generation_kwargs=generation, metric_list=metrics("exact_match"))
    return folder


@pytest.fixture
def run(folder, tiny_folder):
    def run(name, model="hf-causal", metadata=None, **flags):
        manager = TaskManager(include_path=str(folder), include_defaults=False, metadata=metadata)
        return simple_evaluate(model, {"pretrained": tiny_folder}, [name], task_manager=manager, device="cpu", **flags)

    return run


def test_a_group_stays_a_group_and_aggregates_the_new_keys(run):
    stock, ours = run("zoo", "hf", num_fewshot=1), run("zoo_causal", num_fewshot=1)
    assert sorted(ours["group_subtasks"]["zoo_causal"]) == ["cats_causal", "dogs_causal"]
    for name in ("zoo", "cats", "dogs"):
        assert table(ours, f"{name}_causal")["acc"] == table(stock, name)["acc"]
    samples = ours["samples"]["cats_causal"] + ours["samples"]["dogs_causal"]
    for key in ("acc_blind", "qaci_margin"):
        assert table(ours, "zoo_causal")[key] == pytest.approx(np.mean([sample[key] for sample in samples]))


def test_a_tag_gives_its_tasks(run):
    assert run("pets_causal", limit=2)["results"].keys() == {"cats_causal", "dogs_causal"}


def test_a_generative_task_keeps_its_documents_examples_and_answers(run):
    stock, ours = run("essay", "hf", num_fewshot=2, limit=4), run("essay_causal", num_fewshot=2, limit=4)
    for one, same in zip(ours["samples"]["essay_causal"], stock["samples"]["essay"], strict=True):
        assert (one["doc"], one["arguments"][0][0], one["resps"]) == (
            same["doc"],
            same["arguments"][0][0],
            same["resps"],
        )
        assert len(one["pool_ids"]) == 1


def test_a_task_that_has_the_name_already_is_left_alone(run):
    assert run("birds_causal")["n-samples"]["birds_causal"]["original"] == 2


def test_the_names_are_matched_but_not_listed(folder):
    manager = TaskManager(include_path=str(folder), include_defaults=False)
    assert "cats_causal" not in manager.all_tasks
    assert manager.match_tasks(["cats_causal", "do*_causal", "mice_causal"]) == ["cats_causal", "dogs_causal"]


def test_a_task_without_questions_is_refused_with_the_reason(run):
    with pytest.raises(CausalError, match="loglikelihood_rolling, so it has no question"):
        run("prose_causal")


def test_a_data_file_is_not_silently_ignored(run):
    with pytest.raises(CausalError, match="loads its own data set"):
        run("cats_causal", metadata={"data_file": "other.csv"})


def test_a_second_run_takes_everything_from_the_cache(run, tmp_path, monkeypatch):
    first = run("cats_causal", use_cache=str(tmp_path / "cache"))
    monkeypatch.setattr("lm_eval_causal.backends.hf.backend.TransformersBackend._score", None)
    assert table(run("cats_causal", use_cache=str(tmp_path / "cache")), "cats_causal") == table(first, "cats_causal")


def test_sweep_takes_a_derived_name_and_the_frame_has_the_options(command, tiny_folder, tmp_path):
    assert command("sweep", "--models", tiny_folder, "--tasks", "choice_demo_causal", "--output", tmp_path) == 0
    (stored,) = load_runs(tmp_path)
    frame = stored.to_pandas()
    assert list(frame["doc_id"]) == list(range(48))
    assert frame["acc_blind"].mean() == pytest.approx(stored.metrics["acc_blind"])
    assert [sum(shares) for shares in frame["blind_probabilities"]] == pytest.approx([1] * 48)


def test_stock_requests_are_cut_and_judged_greedy_as_hf_does(tiny_folder):
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    from lm_eval_causal.harness.model import CausalHFLM

    stock, ours = (kind(tiny_folder, device="cpu", max_length=24) for kind in (HFLM, CausalHFLM))
    prompts = ["", "a", "Why is it so? ", "long " * 20, "long " * 20 + "end"]
    pairs = [(prompt, ending) for prompt in prompts for ending in ("x", " two words")]
    candidates = [("Why", chr(code)) for code in range(33, 127)]
    requests = [Instance("loglikelihood", {}, pair, 0) for pair in pairs + candidates]
    assert ours.scores_stock_requests()
    np.testing.assert_allclose(ours.loglikelihood(requests), stock.loglikelihood(requests), atol=1e-4)
