"""NAME_causal for the harness's own tasks, document by document against stock `hf` on NAME."""

import ast
import math

import datasets
import numpy as np
import pytest
from harness.blind_prompts import QUESTION_WORD, assert_blind, build
from harness.choice_rows import ENGLISH, OTHER_LANGUAGES
from harness.stand_in_rows import ROWS, data_set
from lm_eval.evaluator import evaluate
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager
from tiny import forward_logprobs, tiny_model, tiny_tokenizer

from lm_eval_causal import CausalError
from lm_eval_causal.harness.model import CausalHFLM
from lm_eval_causal.items import reasons

ZERO_SHOT_ONLY = ("toxigen", "webqs")  # the harness cannot write their answers as examples
BENCHMARKS = {  # with the fields that the blind prompt lacks
    "arc_easy": ["question"],
    "arc_challenge": ["question"],
    "openbookqa": ["question_stem"],
    "hellaswag": ["query"],
    "piqa": ["goal"],
    "boolq": ["question", "passage"],
    "truthfulqa_mc1": ["question"],
    "mmlu_anatomy": ["question"],
    "winogrande": None,
}


@pytest.fixture(scope="module")
def manager():
    return TaskManager()


@pytest.fixture(scope="module")
def models():
    return [kind(tiny_model(), tokenizer=tiny_tokenizer(), max_length=4096) for kind in (HFLM, CausalHFLM)]


def samples(lm, manager, name, shots):
    loaded = manager.load([name])
    task = loaded["tasks"][name]
    task.set_config("num_fewshot", shots)
    task.set_fewshot_seed(7)
    if task.OUTPUT_TYPE == "generate_until":
        task.set_config("generation_kwargs", {"max_gen_toks": 4}, update=True)
    return evaluate(lm, loaded, limit=4, bootstrap_iters=0)["samples"][name]


def assert_equal_to_stock(models, manager, name, shots):
    expected = samples(models[0], manager, name, shots)
    found = samples(models[1], manager, f"{name}_causal", shots)
    assert len(found) >= 4
    for ours, stock in zip(found, expected, strict=True):
        assert ours["doc"] == stock["doc"]
        assert [request[0] for request in ours["arguments"]] == [request[0] for request in stock["arguments"]]
        if isinstance(stock["resps"][0][0], str):
            assert ours["resps"] == stock["resps"]
        else:
            np.testing.assert_allclose(ours["filtered_resps"], stock["filtered_resps"], atol=1e-2)
        assert stock["metrics"]
        for metric in stock["metrics"]:
            if isinstance(stock[metric], float):
                assert ours[metric] == pytest.approx(stock[metric], abs=1e-2)
            else:
                assert ours[metric] == stock[metric]
    return found


def blind_bits(lm, sample, fields):
    """By plain forward passes. As in the harness, white space at a prompt's end belongs to the option."""
    prompt = sample["arguments"][0][0]
    for name in fields:
        before, _, after = prompt.rpartition(sample["doc"][name].strip())
        prompt = before + after
    context = prompt.rstrip()
    ids = lm.tok_encode(context) or [lm.prefix_token_id]
    options = [lm.tok_encode(prompt.removeprefix(context) + option) for _, option in sample["arguments"]]
    return [forward_logprobs(lm.model, [ids], option).sum() / math.log(2) for option in options]


@pytest.mark.parametrize("name", ROWS)
def test_a_task_on_stand_in_rows(models, manager, monkeypatch, name):
    monkeypatch.setattr(datasets, "load_dataset", lambda *_, **__: data_set(ROWS[name]))
    for shots in (0,) if name in ZERO_SHOT_ONLY else (0, 2):
        assert_equal_to_stock(models, manager, name, shots)


@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_benchmark_on_its_real_rows(data_dir, models, manager, monkeypatch, name):
    if not (data_dir / "hub").is_dir():
        pytest.skip("LM_EVAL_CAUSAL_DATA has no copies of the benchmarks")
    monkeypatch.chdir(data_dir / "hub")
    for shots in (0, 2):
        for sample in assert_equal_to_stock(models, manager, name, shots):
            if BENCHMARKS[name] is None:
                assert sample["blind_logprobs_bits"] is None
            else:
                expected = blind_bits(models[0], sample, BENCHMARKS[name])
                assert sample["blind_logprobs_bits"] == pytest.approx(expected, abs=1e-2)


def test_a_task_of_whole_texts_is_refused(manager, monkeypatch):
    monkeypatch.setattr(datasets, "load_dataset", lambda *_, **__: data_set(lambda n: {"page": f"Page {n}"}))
    with pytest.raises(CausalError, match="so it has no question and answer"):
        manager.load(["wikitext_causal"])


FAMILIES = ENGLISH | OTHER_LANGUAGES
WITHOUT_BLIND_PROMPT = {"blimp_adjunct_island", "crows_pairs_english", "winogrande", "paws_de", "xnli_ar"}


@pytest.fixture
def prompts_of(manager, monkeypatch):
    def of(name):
        monkeypatch.setattr(datasets, "load_dataset", lambda *_, **__: data_set(FAMILIES[name], 6))
        return build(manager.load([f"{name}_causal"])["tasks"][f"{name}_causal"])

    return of


@pytest.mark.parametrize("name", FAMILIES)
def test_a_blind_prompt_keeps_the_options_and_loses_the_question(prompts_of, name):
    documents = prompts_of(name)
    assert len(documents) == 6
    for built in documents:
        if name in WITHOUT_BLIND_PROMPT:
            assert (built.blind, built.left_out) == (None, {"blind": reasons.QUESTION_IN_OPTIONS})
            assert all(QUESTION_WORD.search(option) for option in built.choices.labels)
        else:
            assert_blind(built)


def test_a_record_shows_what_a_reader_would_call_the_question(prompts_of):
    for built in prompts_of("copa"):
        assert built.shown == (built.doc["premise"], None)
        assert built.blind == {"cause": " because", "effect": " therefore"}[built.doc["question"]]
    for built in prompts_of("arabicmmlu_accounting_university"):
        assert built.shown == (built.doc["Question"], built.doc["Context"])
        assert built.choices.texts == [built.doc[f"Option {n}"] for n in range(1, 6) if built.doc[f"Option {n}"]]
    assert prompts_of("agieval_aqua_rat")[0].blind.startswith("Q:  (A)")
    for built in prompts_of("race"):
        assert built.shown[0].endswith(ast.literal_eval(built.doc["problems"])[-1]["question"])
