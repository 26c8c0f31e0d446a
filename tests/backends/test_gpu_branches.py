"""Every architecture under a GPU's profile, against plain forward passes."""

import numpy as np
import pytest
import torch
from simulated_gpu import kernel_without_bfloat16, simulate_gpu
from tiny import (
    ARCHITECTURES,
    EOS,
    FAST,
    VOCABULARY,
    forward_greedy,
    forward_logprobs,
    tiny_model,
    tiny_tokenizer,
)
from transformers import AutoConfig, AutoModelForCausalLM

from benchmarks.budget import peak_bytes
from lm_eval_causal.backends.base import GenerateRequest, ScoreRequest, SpanRequest, StateRequest
from lm_eval_causal.backends.hf import devices, memory
from lm_eval_causal.backends.hf.backend import TransformersBackend
from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.prompts.codec import Codec
from lm_eval_causal.prompts.stopping import StopRule

TOKENIZER = tiny_tokenizer()
IDS = tuple(np.random.default_rng(0).integers(4, VOCABULARY, 20_000).tolist())
PROMPTS = [IDS[:40], IDS[:3], IDS[:9] + IDS[50:53], IDS[70:71], IDS[80:89]]
ANSWERS = [IDS[100:101], IDS[110:117], IDS[110:113] + IDS[120:122]]
# The second has the fixed budget and the unfused attention of Apple's GPUs, and passes that split every long prompt.
PROFILES = {"cuda": {}, "unfused": {"fused_kernel": devices.OTHER_ACCELERATOR.fused_kernel, "pass_tokens": 16}}


def assert_scores_exact(backend, pairs, checked=None, atol=1e-4):
    start = backend.info.decoder_start
    found = dict(backend.score([ScoreRequest(*pair, start) for pair in pairs]))
    for index in checked or range(len(pairs)):
        prompt, answer = map(list, pairs[index])
        np.testing.assert_allclose(found[index], forward_logprobs(backend.model, [prompt], answer)[0], atol=atol)


def assert_generation_exact(backend, prompts, length):
    decoding = Decoding(length)
    stop = StopRule(Codec(TOKENIZER, backend.info), decoding)
    requests = [GenerateRequest(prompt, start=backend.info.decoder_start) for prompt in prompts]
    found = dict(backend.generate(requests, decoding, stop))
    for index, prompt in enumerate(prompts):
        assert [token for token in found[index] if token != EOS] == forward_greedy(backend.model, list(prompt), length)
    assert_scores_exact(backend, [(prompt, found[index]) for index, prompt in enumerate(prompts)])


def assert_states_exact(backend, name):
    spans = [SpanRequest(prompt, ANSWERS[1], len(prompt) // 2, len(prompt) + 2) for prompt in PROMPTS]
    last_tokens = dict(backend.hidden_states([StateRequest(prompt) for prompt in PROMPTS]))
    for index, (_, mean_states) in backend.span_states(spans):
        prompt, answer, start, end = spans[index]
        plain = backend.model(torch.tensor([prompt + answer[:2]]), output_hidden_states=True, use_cache=False)
        first_block = plain.hidden_states[0 if name in ("mamba", "rwkv") else 1][0]  # those two omit the embeddings
        expected = first_block[start:end].mean(0), first_block[len(prompt) - 1]
        np.testing.assert_allclose([mean_states[0], last_tokens[index].states[0]], expected, atol=1e-4, rtol=1e-4)
        if name != "phi3":  # whose earlier tokens change once a sequence is long
            logprobs = plain.logits[0, len(prompt) - 1].log_softmax(-1)
            np.testing.assert_allclose(last_tokens[index].logprobs, logprobs, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "profile"), [*((name, "cuda") for name in ARCHITECTURES), *((name, "unfused") for name in FAST)]
)
def test_scores_answers_and_states_equal_plain_passes(name, profile, monkeypatch):
    simulate_gpu(monkeypatch, **PROFILES[profile])
    backend = TransformersBackend(tiny_model(name), TOKENIZER)
    with backend.running():
        assert backend.batch_tokens == 2**18
        assert_generation_exact(backend, PROMPTS[1:4], 11)  # which takes two reads
        assert_scores_exact(backend, [(prompt, answer) for prompt in PROMPTS[:4] for answer in ANSWERS])
        if not backend.info.seq2seq:
            assert_states_exact(backend, name)
        assert backend.takes_fast_path() or name not in FAST


@pytest.mark.parametrize("name", sorted(FAST.keys() - {"t5", "bart"}))
def test_the_end_of_a_full_pass(name, monkeypatch):
    simulate_gpu(monkeypatch, group_tokens=128)  # the stand-in kernel is slow for larger groups
    model = tiny_model(name)
    pairs = sorted((IDS[start : start + 122], IDS[start + 122 : start + 129]) for start in range(0, 130 * 129, 130))
    backend = TransformersBackend(model, TOKENIZER)
    pass_sizes = []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, args: pass_sizes.append(args[0].numel()))
    with backend.running():
        assert_scores_exact(backend, pairs, checked=[0, 126, 127, 128])
    assert pass_sizes.count(16_384) == 2  # the self-check's, and a real one


@pytest.mark.parametrize("chunk", [8192, None])
def test_llama_4_with_its_real_scaling_in_a_full_pass(chunk, monkeypatch):
    simulate_gpu(monkeypatch, group_tokens=128)
    model = tiny_model("llama4", floor_scale=8192, attention_chunk_size=chunk)
    pairs = [(IDS[start : start + 122], IDS[start + 122 : start + 129]) for start in range(0, 130 * 128, 130)]
    backend = TransformersBackend(model, TOKENIZER)
    with backend.running():
        assert_scores_exact(backend, pairs, checked=range(0, 128, 8))
        assert backend.takes_fast_path()


@pytest.mark.parametrize("budget", [None, 8])
@pytest.mark.parametrize("on_gpu", [False, True])
def test_requests_on_both_sides_of_the_place_where_scaling_begins(on_gpu, budget, monkeypatch):
    """With a budget of 8, no pass of the fast path reaches that place, but a plain pass does."""
    if on_gpu:
        simulate_gpu(monkeypatch)
    backend = TransformersBackend(tiny_model("llama4", attention_chunk_size=None), TOKENIZER, budget)
    with backend.running():
        assert_scores_exact(backend, [(IDS[length : 2 * length], IDS[:2]) for length in range(19, 28)])
        assert_generation_exact(backend, [IDS[:4], IDS[:20], IDS[30:60]], 8)


@pytest.mark.parametrize("name", ["llama", "gemma4", "t5"])
def test_bfloat16_on_a_card_without_its_kernel_keeps_the_fast_path(name, monkeypatch):
    simulate_gpu(monkeypatch, kernel_without_bfloat16)
    backend = TransformersBackend(tiny_model(name, initializer_range=0.05).bfloat16(), TOKENIZER)
    with backend.running():
        assert backend.takes_fast_path()
        assert_scores_exact(backend, [(PROMPTS[0], answer) for answer in ANSWERS], atol=0.15)


def test_a_pass_of_a_mixture_of_experts_stays_within_the_estimate():
    model = tiny_model("gpt_oss", hidden_size=256, intermediate_size=256, num_local_experts=8, num_experts_per_tok=4)
    backend = TransformersBackend(model, tiny_tokenizer(), 512)
    requests = [StateRequest((token,) * 16) for token in range(10, 42)]
    with backend.running():
        assert peak_bytes(lambda: backend.hidden_states(requests)) < 512 * memory.bytes_per_token(model)


@pytest.mark.parametrize(
    ("kind", "settings", "key_features"),
    [
        ("llama", {"num_key_value_heads": 8}, 32 * 8 * 128),
        ("gemma4_text", {}, 25 * 4 * 256 + 5 * 4 * 512),
        ("gemma4", {}, 25 * 4 * 256 + 5 * 4 * 512),
        ("llama4_text", {}, 48 * 8 * 128),
        ("ministral3", {}, 34 * 8 * 128),
        ("deepseek_v3", {"num_hidden_layers": 8}, 8 * 128 * 192),
    ],
)
def test_the_budget_of_a_default_config_leaves_room_for_its_keys_and_values(kind, settings, key_features, monkeypatch):
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **settings), dtype=torch.bfloat16)
    for free_bytes in (60 * 2**30, 7 * 2**30, 2**26):
        simulate_gpu(monkeypatch, free_bytes=free_bytes)
        monkeypatch.setitem(devices.PROFILES, "meta", devices.PROFILES["cpu"])
        budget = memory.default_budget(model)
        assert 0.1 < budget * 4 * key_features / free_bytes < 0.7 or (budget, free_bytes) == (1024, 2**26)
