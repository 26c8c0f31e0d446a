"""Logs and samples as they are: what the model saw reaches the prompt, and nothing is dropped without a word."""

import gzip
import json

import datasets
import pytest
from fake import FakeBackend, run_rows
from harness_results import assert_same_record
from lm_eval.loggers import EvaluationTracker
from tiny import tiny_tokenizer

from lm_eval_causal import CausalError, Record
from lm_eval_causal.analysis.loading import load_runs
from lm_eval_causal.data.columns import read_rows

TURNS = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Name a </s> river."}]


def prompts_of(path, template=None, chat=False, context_length=4096):
    backend = FakeBackend(context_length=context_length)
    run_rows(backend, read_rows(path), pool_size=1, template=template, chat=chat)
    return max(backend.scored, key=lambda request: len(request.prompt))


def sample(prompt, response="Nile", old=False):
    arguments = [[prompt, {"until": []}]] if old else {"gen_args_0": {"arg_0": prompt, "arg_1": {"until": []}}}
    return {"doc_id": 0, "doc": {}, "target": "Nile", "resps": [[response]], "arguments": arguments}


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize("logged", ["<s>[user]Name one.</s>[assistant]\n", "Q: one\r\nA:"])
def test_a_logged_prompt_and_response_are_scored_as_they_were(write_rows, logged, old):
    request = prompts_of(write_rows([sample(logged, old=old)]))
    assert [list(request.prompt), list(request.answer)] == tiny_tokenizer()([logged, "Nile"]).input_ids


@pytest.mark.parametrize("logged", [[json.dumps(TURNS)], json.dumps(TURNS), TURNS])
def test_messages_that_an_api_model_logged_go_through_the_chat_template(write_rows, logged):
    tokenizer, ids = tiny_tokenizer(), prompts_of(write_rows([sample(logged)])).prompt
    assert tokenizer.decode(ids) == tokenizer.apply_chat_template(TURNS, tokenize=False, add_generation_prompt=True)
    assert ids.count(tokenizer.eos_token_id) == 2  # the user's own </s> is text


def test_a_logged_prompt_that_is_too_long_loses_its_start_as_in_the_harness(write_rows):
    request = prompts_of(write_rows([sample("x" * 99 + "Answer:")]), context_length=14)
    assert tiny_tokenizer().decode(request.prompt) == "xxxAnswer:"


@pytest.mark.parametrize(
    ("logged", "options", "message"),
    [
        ("<|im_start|>user\nHi<|im_end|>", {}, "turn marker"),
        ("[INST] Hi [/INST]", {"chat": True}, "Leave out --template and --chat"),
        ([5, 6, 7], {}, "token ids"),
    ],
)
def test_a_logged_prompt_that_cannot_be_scored_as_it_was_seen_is_refused(write_rows, logged, options, message):
    with pytest.raises(CausalError, match=message):
        prompts_of(write_rows([sample(logged)]), **options)


@pytest.mark.parametrize("flags", [{}, {"apply_chat_template": True, "baseline": "template"}])
def test_our_own_samples_are_scored_under_their_logged_prompts(evaluate, command, tiny_folder, tmp_path, flags):
    tracker, baseline = EvaluationTracker(str(tmp_path / "results.json")), flags.get("baseline", "none")
    results = evaluate(
        evaluation_tracker=tracker,
        metadata={"baseline": baseline},
        apply_chat_template=bool(flags),
        gen_kwargs={"suppress_tokens": [*range(4), *range(98, 260)]},
    )
    logged = results.pop("samples")
    expected = {row["id"]: Record.from_dict(row) for row in logged["cnn_dm_causal"]}
    tracker.save_results_aggregated(results, logged)
    tracker.save_results_samples("cnn_dm_causal", logged["cnn_dm_causal"])
    flags = "--model", tiny_folder, "--pool-size", 4, "--baseline", baseline, "--output", tmp_path / "out"
    assert command("score", *tmp_path.glob("samples_*"), *flags) == 0
    for record in load_runs(tmp_path / "out")[0].records:
        assert_same_record(record, expected.pop(record.id))
    assert not expected


@pytest.mark.parametrize("row", ["Be brief,Ok,system,question", "question,answer,id,context"])
def test_a_row_of_data_that_holds_column_names_is_not_the_header(tmp_path, row):
    (tmp_path / "a.csv").write_text(f"prompt,completion,role,type\nWhy?,So,user,chat\n{row}\nHow?,Thus,user,chat\n")
    assert [one.question for one in read_rows(tmp_path / "a.csv")] == ["Why?", row.partition(",")[0], "How?"]


def test_unused_text_columns_are_always_named(write_rows, caplog):
    read_rows(write_rows([{"question": "Why?", "answer": "So.", "hint": ["Ice."], "notes": "Cold.", "stars": "3,5"}]))
    assert "the text in 'hint', 'notes' is not used" in caplog.text


@pytest.mark.parametrize(
    "cell", ["You are a helpful assistant", "Answer briefly.", "请用中文回答。", "Use these\nfacts"]
)
def test_a_system_column_that_may_hold_prompts_needs_a_flag(write_rows, cell):
    path = write_rows([{"system": cell, "question": "Why?", "response": "So."}])
    with pytest.raises(CausalError, match=r"--system-column system.*--context-column system"):
        read_rows(path)
    assert read_rows(path, {"system": "system"})[0].system == read_rows(path, {"context": "system"})[0].context == cell


@pytest.mark.parametrize(
    "name", ["M11", "gpt-4.1", "Llama 3.1 8B Instruct", "Chen et al.", "BART (large), tuned on XSum"]
)
def test_the_name_of_a_system_needs_none(write_rows, name):
    assert read_rows(write_rows([{"system": name, "question": "Why?", "response": "So."}]))[0].system == name


def test_a_compressed_file_and_a_saved_data_set_are_read(write_rows, tmp_path):
    rows = [{"question": "Où?", "answer": "007", "references": ["a", "b"]}]
    expected, data = read_rows(write_rows(rows)), datasets.Dataset.from_list(rows)
    (tmp_path / "a.jsonl.gz").write_bytes(packed := gzip.compress((tmp_path / "rows.jsonl").read_bytes()))
    data.save_to_disk(tmp_path / "one")
    datasets.DatasetDict(test=data).save_to_disk(tmp_path / "named")
    assert [read_rows(tmp_path / name) for name in ("a.jsonl.gz", "one", "named")] == [expected] * 3
    datasets.DatasetDict(train=data, test=data).save_to_disk(tmp_path / "two")
    (tmp_path / "a.jsonl.gz").write_bytes(packed[:-9])
    for name, message in (("two", "splits 'train', 'test'"), ("a.jsonl.gz", "cannot be unpacked")):
        with pytest.raises(CausalError, match=message):
            read_rows(tmp_path / name)
