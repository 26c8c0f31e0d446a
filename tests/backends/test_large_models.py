"""Models that strain a machine: too little memory, weights on several devices or offloaded, and half precision."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from accelerate import cpu_offload, dispatch_model
from tiny import forward_logprobs, last_tokens, tiny_model, tiny_tokenizer
from transformers import AutoModelForCausalLM

from lm_eval_causal import CausalError, Scorer
from lm_eval_causal.backends.hf.head import Head
from lm_eval_causal.backends.hf.identity import weights_fingerprint

QUESTIONS = [f"Question {number}" + "?" * number for number in range(8)]


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert one.answer_ids == other.answer_ids
        np.testing.assert_allclose(one.pool_logprobs_bits, other.pool_logprobs_bits, atol=1e-3)


def score(model, **options):
    return Scorer(model, tiny_tokenizer()).score(QUESTIONS, max_new_tokens=6, progress=False, **options)


def limit_memory(model, fits, error=torch.OutOfMemoryError("CUDA out of memory")):  # noqa: B008
    def check(_, args):
        if not fits(args[0]):
            raise error

    stack = model.get_decoder() if model.config.is_encoder_decoder else model
    stack.get_input_embeddings().register_forward_pre_hook(check)
    return model


@pytest.mark.parametrize("name", ["llama", "t5", "bloom"])
@pytest.mark.parametrize("gen_kwargs", [None, {"do_sample": True}], ids=["greedy", "sampled"])
def test_out_of_memory_is_met_with_smaller_batches(name, gen_kwargs, caplog):
    model = limit_memory(tiny_model(name), lambda ids: len(ids) <= 3)
    assert_same(score(model, gen_kwargs=gen_kwargs), score(tiny_model(name), gen_kwargs=gen_kwargs))
    assert "Going on with token_budget=" in caplog.text


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory")])
def test_where_one_answer_does_not_fit_there_is_a_message(error):
    model = limit_memory(tiny_model("bloom"), lambda ids: ids.shape[1] < 50, error)
    with pytest.raises(CausalError, match=r"not enough memory for one answer.*max_prompt_tokens.*--device auto"):
        Scorer(model, tiny_tokenizer()).score(["long " * 20, "short"], max_new_tokens=2)


def test_another_error_is_not_taken_for_memory():
    with pytest.raises(RuntimeError, match="something else"):
        score(limit_memory(tiny_model("bloom"), lambda ids: ids.shape[1] < 16, RuntimeError("something else")))


def spread(model, folder, offloaded):
    parts = ["model.embed_tokens", "model.layers.0", "model.layers.1", "model.norm", "model.rotary_emb", "lm_head"]
    places = {part: "disk" if part in offloaded else "cpu" for part in parts}
    return dispatch_model(model, places, main_device="cpu", offload_dir=folder, force_hooks=True)


@pytest.mark.parametrize("offloaded", [(), ("model.embed_tokens", "model.layers.1"), ("lm_head",)], ids=str)
def test_a_model_with_a_device_map_keeps_the_fast_path_and_the_sliced_head(offloaded, tmp_path, caplog):
    model, whole = spread(tiny_model(), tmp_path, offloaded), tiny_model()
    assert_same(score(model), score(whole))
    assert_same(score(model, gen_kwargs={"num_beams": 2}), score(whole, gen_kwargs={"num_beams": 2}))
    assert "plain path" not in caplog.text
    assert weights_fingerprint(model) == weights_fingerprint(whole)
    with torch.no_grad():
        assert Head(model).sliced
    states, expected = (last_tokens(one, [[5, 6, 7], [5, 8]])[0] for one in (model, whole))
    torch.testing.assert_close(states, expected)


@pytest.mark.parametrize("name", ["gpt2", "t5", "bloom"])
def test_a_model_that_is_wholly_offloaded(name):
    assert_same(score(cpu_offload(tiny_model(name), torch.device("cpu"))), score(tiny_model(name)))


def test_the_device_auto_is_a_device_map(tiny_folder, monkeypatch):
    seen, load = [], AutoModelForCausalLM.from_pretrained
    spy = SimpleNamespace(from_pretrained=lambda *args, **options: seen.append(options) or load(*args, **options))
    expected = score(tiny_model())
    monkeypatch.setattr("lm_eval_causal.backends.hf.loading.AutoModelForCausalLM", spy)
    assert_same(score(Scorer.from_pretrained(tiny_folder, device="auto").model), expected)
    assert seen[0]["device_map"] == "auto"


@pytest.mark.parametrize("name", ["llama", "gemma2", "qwen3", "t5"])
def test_autocast_keeps_the_fast_path(name, caplog):
    model, prompt, answer = tiny_model(name), list(range(20, 40)), list(range(40, 52))
    with torch.autocast("cpu", dtype=torch.bfloat16):
        (found,) = Scorer(model, tiny_tokenizer()).token_logprobs([prompt], [answer])
        score(model)
    assert np.abs(found - forward_logprobs(model, [prompt], answer)).mean() < 0.1
    assert "plain path" not in caplog.text
