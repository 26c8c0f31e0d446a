"""Every path against a plain forward pass."""

import logging

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import ARCHITECTURES, FAST, FORKED, VOCABULARY, forward_greedy, forward_logprobs, tiny_model, tiny_tokenizer

from lm_eval_causal import Scorer
from lm_eval_causal.backends.hf.head import Head


def random_ids(*lengths, seed=0):
    generator = np.random.default_rng(seed)
    return [generator.integers(4, VOCABULARY, length).tolist() for length in lengths]


def assert_exact(model, prompts, answers, **options):
    found = Scorer(model, tiny_tokenizer(), **options).token_logprobs(prompts, answers)
    for matrix, answer in zip(found, answers, strict=True):
        np.testing.assert_allclose(matrix, forward_logprobs(model, prompts, answer), atol=1e-4)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_ragged_scores_equal_a_plain_forward_pass(name, caplog):
    assert_exact(tiny_model(name), random_ids(1, 3, 7, 8, 9, 40), random_ids(1, 5, 12, 2, seed=1))
    notices = [
        record for record in caplog.records if "plain path" in record.message and record.levelno == logging.WARNING
    ]
    assert len(notices) == (name not in FAST | FORKED)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ["gemma2", "gemma4", "cohere", "granite", "falcon_h1", "bart"])
def test_a_scaled_or_soft_capped_head_is_computed_without_the_model(name, dtype):
    with torch.no_grad():
        assert Head(tiny_model(name).to(dtype)).sliced == (name != "bart")  # which adds a bias after its head


@pytest.mark.parametrize("matmul", ["onednn", "torch"])
@pytest.mark.parametrize("name", ["gpt2", "llama", "gemma2", "t5"])
def test_long_inputs_by_both_matrix_routes(name, matmul, monkeypatch):
    if matmul == "onednn" and not torch.backends.mkldnn.is_available():
        pytest.skip("this build of PyTorch has no oneDNN")
    monkeypatch.setenv("LM_EVAL_CAUSAL_MATMUL", matmul)
    model = tiny_model(name, vocab_size=2500)  # several slices of the head, the last one short
    assert_exact(model, random_ids(530, 257), [*random_ids(270, 40, 40, 37, seed=1), [2499, 1024, 1023]])


@pytest.mark.parametrize("name", sorted(ARCHITECTURES.keys() - {"phi3"}))
def test_prompts_of_3_and_40_tokens_in_one_batch_generate_as_alone(name):
    model = tiny_model(name)
    tokenizer = tiny_tokenizer(adds_eos=model.config.is_encoder_decoder)
    questions = ["abd", "Why does ice float on water, and not melt", "x"]
    records = Scorer(model, tokenizer).score(questions, max_new_tokens=10, chat=False, progress=False)
    for question, record in zip(questions, records, strict=True):
        expected = forward_greedy(model, tokenizer.encode(question), 10)
        assert record.answer_ids == expected != []
        nats = forward_logprobs(model, [tokenizer.encode(question)], expected)[0]
        np.testing.assert_allclose(record.pool_logprobs_bits[record.own_index], nats / np.log(2), atol=1e-4)


ids = st.lists(st.lists(st.integers(4, 8), min_size=1, max_size=14), min_size=1, max_size=4)


@settings(max_examples=15)
@given(prompts=ids, answers=ids, budget=st.sampled_from([1, 16, 4096]))
def test_any_lengths_duplicates_and_budget(prompts, answers, budget):
    assert_exact(tiny_model("mistral"), prompts + prompts[:1], answers + answers[:1], token_budget=budget)


def test_the_trial_catches_a_model_that_mixes_tokens_outside_attention(caplog):
    model = tiny_model("llama")
    model.model.layers[0].mlp.register_forward_hook(lambda _, __, out: out.cumsum(1))
    assert_exact(model, random_ids(9, 4), random_ids(5, seed=1))
    assert "meet outside attention" in caplog.text


@pytest.mark.parametrize("kind", ["lora", "prompt"])
def test_peft_adapters(kind):
    import peft

    config = {
        "lora": peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj", "lm_head"], init_lora_weights=False),
        "prompt": peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3),
    }[kind]
    assert_exact(peft.get_peft_model(tiny_model("llama"), config).eval(), random_ids(9, 4), random_ids(5, 2, seed=1))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", ["llama", "gemma2", "t5", "bloom"])
def test_cuda_agrees_with_the_cpu(name):
    questions = ["abc", "Why does ice float on water?"]
    cpu, gpu = (
        Scorer(tiny_model(name).to(device), tiny_tokenizer()).score(questions, max_new_tokens=8)
        for device in ("cpu", "cuda")
    )
    assert [record.qaci for record in gpu] == pytest.approx([record.qaci for record in cpu], abs=1e-2)
