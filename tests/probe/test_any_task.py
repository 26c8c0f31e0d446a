"""The probe on tasks of the harness and on users' own options, through the real commands."""

import json
import tempfile

import pytest
import torch
import yaml
from harness_results import table
from lm_eval import simple_evaluate
from lm_eval.tasks import TaskManager
from tiny import tiny_model, tiny_tokenizer
from verdicts import of_kind

from lm_eval_causal import CausalError, load_runs
from lm_eval_causal.backends.hf.backend import TransformersBackend
from lm_eval_causal.report.leaderboard.selection import leaderboard
from lm_eval_causal.report.page import report_sections, write_report

pytestmark = pytest.mark.usefixtures("no_environment_survey")

ROWS = [
    {"ask": f"Is {n} odd?", "options": [f"no {n}", "yes", "maybe so"][: 2 + n % 2], "gold": n % 3 % 2}
    for n in range(16)
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    lettered = {
        "doc_to_text": "{{ask}}{% for one in options %}\n{{'ABC'[loop.index0]}}. {{one}}{% endfor %}\nAnswer:",
        "doc_to_choice": "{{['A', 'B', 'C'][:options | length]}}",
    }
    changes = {
        "cats": (ROWS[:8], {}),
        "dogs": (ROWS[8:], lettered),
        "all": (ROWS, {"metric_list": [{"metric": "acc_norm"}]}),
        "no_key": ([*ROWS[:13], ROWS[13] | {"gold": None}], {}),
        "wrong_key": ([*ROWS[:13], ROWS[13] | {"gold": 7}], {}),
        "no_options": ([*ROWS[:13], ROWS[13] | {"options": []}], {}),
        "null_options": ([*ROWS[:13], ROWS[13] | {"options": None}], {}),
        "null_lettered": ([*ROWS[:13], ROWS[13] | {"options": None}], lettered),
        "no_lettered": ([*ROWS[:13], ROWS[13] | {"options": []}], lettered),
        "null_option": ([*ROWS[:13], ROWS[13] | {"options": ["yes", None]}], {}),
        "blank_options": ([*ROWS[:13], ROWS[13] | {"options": ["", " "]}], {}),
        "essay": (ROWS, {"output_type": "generate_until", "doc_to_choice": None, "doc_to_target": "ask"}),
    }
    for name, (rows, own) in changes.items():
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
        config = {"task": name, "dataset_path": "json", "test_split": "test", "output_type": "multiple_choice"}
        config |= {"dataset_kwargs": {"data_files": {"test": str(folder / f"{name}.jsonl")}}}
        config |= {"doc_to_text": "Q: {{ask}}\nA:", "doc_to_choice": "options", "doc_to_target": "gold"}
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(config | own))
    group = {"group": "zoo", "task": ["cats", "dogs"], "aggregate_metric_list": [{"metric": "acc"}]}
    (folder / "zoo.yaml").write_text(yaml.safe_dump(group))
    return folder


@pytest.fixture
def run(folder, tiny_folder):
    def run(name, model="hf-causal", **flags):
        manager = TaskManager(include_path=str(folder), include_defaults=False, metadata={"permutations": 19})
        return simple_evaluate(model, {"pretrained": tiny_folder}, [name], task_manager=manager, device="cpu", **flags)

    return run


@pytest.mark.parametrize("flags", [{}, {"num_fewshot": 2, "apply_chat_template": True}], ids=str)
def test_the_output_is_the_tasks_own_choice_and_a_group_shares_one_probe(run, flags):
    """Neither task has enough items for a probe of its own."""
    stock, ours = run("zoo", "hf", **flags), run("zoo_tongue_tie", **flags)
    for name in ("cats", "dogs"):
        expected = [sample["acc"] for sample in stock["samples"][name]]
        assert [sample["output_acc"] for sample in ours["samples"][f"{name}_tongue_tie"]] == expected
    found = table(ours, "zoo_tongue_tie")
    assert found["output_acc"] == pytest.approx(table(stock, "zoo")["acc"])
    assert found["probe_minus_blind"] == pytest.approx(found["probe_acc"] - found["probe_blind_acc"])
    with pytest.raises(CausalError, match="too few to fit a probe"):
        run("cats_tongue_tie", **flags)


def test_a_task_that_normalises_for_length_chooses_so(run):
    assert table(run("all_tongue_tie"), "all_tongue_tie")["output_acc"] == table(run("all", "hf"), "all")["acc_norm"]


def test_a_task_without_options_is_refused(run):
    with pytest.raises(CausalError, match="essay has no options for a probe"):
        run("essay_tongue_tie")


@pytest.mark.parametrize(
    "name",
    [
        "no_key",
        "wrong_key",
        "no_options",
        "null_options",
        "no_lettered",
        "null_option",
        "null_lettered",
        "blank_options",
    ],
)
def test_an_item_without_a_key_or_options_is_named(run, name):
    with pytest.raises(CausalError, match=r"document 13\b"):
        run(f"{name}_tongue_tie")


def test_the_command_and_the_harness_store_one_run_for_a_group(command, folder, tiny_folder, tmp_path):
    flags = "--include-path", folder, "--output"
    assert command("probe", "--model", tiny_folder, "--task", "zoo", *flags, tmp_path / "command") == 0
    assert (
        command(
            "sweep", "--models", tiny_folder, "--tasks", "zoo_tongue_tie,all_tongue_tie", *flags, tmp_path / "sweep"
        )
        == 0
    )
    (own,) = load_runs(tmp_path / "command")
    stored = {run.task: run for run in load_runs(tmp_path / "sweep")}
    assert stored.keys() == {"zoo_tongue_tie", "all_tongue_tie"}
    assert (own.signature, own.probe.predictions) == (stored[own.task].signature, stored[own.task].probe.predictions)
    assert own.to_pandas().groupby("task").size().to_dict() == {"cats_tongue_tie": 8, "dogs_tongue_tie": 8}

    (matrix,) = leaderboard([tmp_path / "sweep"], kind="matrix")
    assert matrix.rows[0]["zoo_tongue_tie/probe_blind_acc"].value == own.metrics["probe_blind_acc"]
    assert {one.details["reason"] for one in of_kind(matrix, "hidden_knowledge")} == {"too_few_groups"}
    write_report(report_sections([tmp_path / "sweep"]), tmp_path / "page.html")
    assert "<option>Both wrong</option>" in (tmp_path / "page.html").read_text()


@pytest.fixture
def probe_items(command, tiny_folder, write_rows, tmp_path):
    def probe(rows, output="out", *flags):
        items = write_rows(rows)
        code = command("probe", "--model", tiny_folder, "--items", items, "--output", tmp_path / output, *flags)
        return code or load_runs(tmp_path / output)[0].probe

    return probe


def own_rows(label=lambda row: "ABC"[row["gold"]]):
    return [{"question": row["ask"], "options": row["options"], "label": label(row)} for row in ROWS]


def test_a_nan_names_its_item(command, write_rows, tmp_path):
    model = tiny_model()
    torch.nn.init.constant_(model.lm_head.weight, torch.nan)
    for part in (model, tiny_tokenizer()):
        part.save_pretrained(tmp_path / "model")
    flags = "--model", tmp_path / "model", "--output", tmp_path / "out"
    assert "the item '1'" in command("probe", "--items", write_rows(own_rows()), *flags)
    assert "the item '" in command("probe", "--demo", *flags)


def test_a_label_may_be_a_letter_a_text_or_a_number(probe_items):
    by_letter = probe_items(own_rows()).predictions
    assert [one.right for one in by_letter] == [[row["gold"]] for row in ROWS]
    assert probe_items(own_rows(lambda row: row["options"][row["gold"]]), "texts").predictions == by_letter
    assert probe_items(own_rows(lambda row: row["gold"]), "numbers").predictions == by_letter
    assert "could be numbers from 0 or numbers from 1" in probe_items(own_rows(lambda _: 1), "unclear")
    assert "'Z' names none of its options" in probe_items(own_rows(lambda _: "Z"), "wrong")


def test_a_split_is_kept_and_yes_or_no_items_without_one_get_folds(probe_items):
    rows = [row | {"split": "test" if number < 3 else "train"} for number, row in enumerate(own_rows())]
    assert [one.id for one in probe_items(rows).predictions] == ["1", "2", "3"]
    binary = probe_items([{"prompt": row["ask"], "label": ["no", "yes"][row["gold"]]} for row in ROWS], "binary")
    assert [one.answer_of("right") for one in binary.predictions] == [["No", "Yes"][row["gold"]] for row in ROWS]


@pytest.mark.parametrize("flags", [[], ["--overwrite"]], ids=str)
def test_an_interrupted_run_goes_on_where_it_stopped(probe_items, monkeypatch, tmp_path, flags):
    read, seen = TransformersBackend.span_states, []
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))

    def reading(backend, requests):
        for result in read(backend, requests):
            if len(seen) == limit:
                assert not list(temporary.glob("lm-eval-causal*"))  # so that even SIGKILL leaves nothing
                raise KeyboardInterrupt
            seen.append(result)
            yield result

    monkeypatch.setattr(TransformersBackend, "span_states", reading)
    limit = None
    whole = probe_items(own_rows(), "whole")
    total, limit = len(seen), len(seen) + 30
    output = "whole" if flags else "out"
    assert probe_items(own_rows(), output, *flags) == 130
    limit = None
    assert probe_items(own_rows(), output, *flags).estimates["output_acc"] == whole.estimates["output_acc"]
    assert len(seen) == 2 * total
