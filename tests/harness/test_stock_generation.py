"""The harness's own generating tasks under `hf-causal`: our generation loop, and the responses of stock `hf`."""

import pytest
import torch
from harness.against_hf import VOWELS, logged, pair, responses, run
from harness.tasks import ROWS
from lm_eval.api.instance import Instance
from simulated_gpu import simulate_gpu
from tiny import EOS, tiny_model, tiny_tokenizer

from lm_eval_causal.harness import stock_generation
from lm_eval_causal.harness.model import CausalHFLM


@pytest.fixture
def by_us(monkeypatch):
    """The requests that our back end answers."""
    seen, real = [], stock_generation.generate_until
    monkeypatch.setattr(
        stock_generation, "generate_until", lambda lm, new, *rest: seen.extend(new) or real(lm, new, *rest)
    )
    return seen


def assert_as_hf(models, settings=None, **options):
    found = []
    for lm in models:
        torch.manual_seed(0)
        found.append(responses(run(lm, "stock", settings, **options)))
    assert found[0] == found[1]
    assert any(text for (text,) in found[0])


@pytest.mark.parametrize(
    ("name", "defaults", "arguments", "settings"),
    [
        ("llama", {}, {}, {"until": VOWELS}),
        ("gpt_oss", {}, {}, {"until": []}),
        ("llama", {"repetition_penalty": 1.6, "do_sample": True}, {}, {}),
        ("llama", {"max_new_tokens": 20, "eos_token_id": [EOS, *range(60, 80)]}, {}, {}),
        ("llama", {}, {"max_length": 40, "add_bos_token": False}, {}),
        ("llama", {}, {"truncation": True}, {}),
        ("llama", {}, {"think_end_token": "e"}, {"max_gen_toks": 40}),
    ],
)
def test_few_shot_responses_are_those_of_hf(name, defaults, arguments, settings, by_us):
    tokenizer = tiny_tokenizer(adds_bos=True)
    tokenizer.model_max_length = 100
    shots = {"num_fewshot": 2, "fewshot_config": {"sampler": "first_n", "samples": ROWS[6:]}}
    assert_as_hf(pair(name, defaults, tokenizer, **arguments), settings, **shots)
    assert len(by_us) == 3


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("llama", {"do_sample": True, "temperature": 0.9}),
        ("llama", {"num_beams": 2}),
        ("llama", {"max_length": 50}),
        ("lfm2", {}),
        ("t5", {}),
    ],
)
def test_hf_itself_answers_what_our_loop_would_not_answer_alike(name, settings, by_us):
    assert_as_hf(pair(name), settings)
    assert by_us == []


def test_hf_itself_answers_on_a_gpu(by_us, monkeypatch):
    simulate_gpu(monkeypatch)
    assert_as_hf(pair())
    assert by_us == []


def test_a_derived_task_computes_each_prompts_own_examples_once():
    rows = [row | {"story": f"{n} " + "long " * 12} for n, row in enumerate(ROWS * 3)]
    ours, fed = CausalHFLM(tiny_model(), tokenizer=tiny_tokenizer(), token_budget=4500), []
    assert ours.causal_backend.takes_fast_path()
    with ours.model.get_input_embeddings().register_forward_pre_hook(lambda _, args: fed.append(args[0].numel())):
        samples = logged(run(ours, "derived", {"max_gen_toks": 2}, rows=rows, num_fewshot=4, fewshot_split="test"))
    assert sum(fed) < 1.2 * sum(len(sample["arguments"][0][0]) for sample in samples)


def test_requests_with_different_settings_keep_their_order(by_us):
    settings = [{"max_gen_toks": 4}, {"max_gen_toks": 6, "num_beams": 2}, {"max_gen_toks": 9, "until": ["e"]}]
    requests = [Instance("generate_until", {}, (f"Why {n}?", settings[n % 3]), 0) for n in range(7)]
    stock, ours = pair()
    assert ours.generate_until(requests) == stock.generate_until(requests)
    assert len(by_us) == 5
