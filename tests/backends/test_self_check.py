"""Faults that are planted in the fast path or in a model send it to the plain path, in bfloat16 too."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from simulated_gpu import simulate_gpu
from tiny import forward_logprobs, tiny_model, tiny_tokenizer

from lm_eval_causal import Scorer
from lm_eval_causal.backends.hf import kernels, slots, tree_attention
from lm_eval_causal.backends.hf.backend import TransformersBackend
from lm_eval_causal.backends.hf.generation_loop import GenerationLoop
from lm_eval_causal.backends.hf.independence import compare_places
from lm_eval_causal.backends.hf.kernels import Attended
from lm_eval_causal.backends.hf.slots import Slots

TOKENIZER = tiny_tokenizer()
GROUP = tree_attention._GroupAttention


def in_base(factor):
    def merge(real, spec, *parts):
        return real(spec, *(Attended(output, log_mass * factor) for output, log_mass in parts))

    return merge


def without_sinks(real, spec, *parts):
    return real(replace(spec, sinks=None), *parts)


def hides_nothing(real, *arguments):
    return torch.zeros_like(real(*arguments))


def wider_window(real, self, window, *arguments):
    return real(self, window and window + 1, *arguments)


def late_positions(real, *arguments):
    positions, attention = real(*arguments)
    return positions + 1, attention


def stale_feeds(real, self, tokens, feeds, *arguments):
    return real(self, tokens, [replace(feed, position=min(feed.position, 12)) for feed in feeds], *arguments)


def swapped_keys(real, self, call, slots, positions, key, value):
    return real(self, call, slots, positions, key.flip(0), value)


def without_shared(real, self, *arguments):
    output, log_mass = real(self, *arguments)
    return Attended(output, log_mass - 100)


# name -> (architecture, the owner of a function, its name, what replaces it given the real one)
FAULTS = {
    "log mass in base 2": ("llama", tree_attention, "final_output", in_base(1 / math.log(2))),
    "log mass times ln 2": ("llama", tree_attention, "final_output", in_base(math.log(2))),
    "a step has no sinks": ("gpt_oss", slots, "final_output", without_sinks),
    "answers see each other": ("llama", GROUP, "_hidden_in_group", hides_nothing),
    "an answer sees another prompt": ("llama", GROUP, "_hidden_in_path", hides_nothing),
    "a wider window on the path": ("mistral", GROUP, "_hidden_in_path", wider_window),
    "no window within a prompt": ("gemma4", kernels, "mask", hides_nothing),
    "no causal mask beside a bias": ("t5", kernels, "mask", hides_nothing),
    "a step sees empty places": ("llama", slots, "mask", hides_nothing),
    "a step sees an encoder's padding": ("t5", slots, "mask", hides_nothing),
    "a step's positions are late": ("llama", Slots, "step", late_positions),
    "a step does not advance": ("llama", GenerationLoop, "_step", stale_feeds),
    "a slot has its keys reversed": ("llama", Slots, "write", swapped_keys),
    "a step skips the shared prefix": ("mistral", slots._StepAttention, "_over_shared", without_shared),
}


@pytest.mark.parametrize("on_gpu", [False, True], ids=["cpu", "gpu"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught_in_bfloat16(fault, on_gpu, monkeypatch):
    name, owner, attribute, faulty = FAULTS[fault]
    if on_gpu:
        simulate_gpu(monkeypatch)
    model = tiny_model(name, initializer_range=0.02).bfloat16()  # whose own values hardly show the fault
    assert TransformersBackend(model, TOKENIZER).takes_fast_path()
    real = getattr(owner, attribute)
    monkeypatch.setattr(owner, attribute, lambda *arguments: faulty(real, *arguments))
    backend = TransformersBackend(model, TOKENIZER)
    assert not backend.takes_fast_path()
    assert "raised" not in backend._support.reason


def scale_late_places(_module, _args, output):
    return torch.cat([output[:, :300], output[:, 300:] * 1.5], 1)


def refuse_long_passes(_module, _args, output):
    if output.shape[1] > 300:
        raise IndexError


@pytest.mark.parametrize(("dtype", "atol"), [(torch.float32, 1e-4), (torch.bfloat16, 0.1)])
@pytest.mark.parametrize("hook", [scale_late_places, refuse_long_passes])
def test_passes_end_before_the_place_where_a_model_changes(hook, dtype, atol):
    model = tiny_model().to(dtype)
    model.model.layers[-1].mlp.register_forward_hook(hook)
    prompts = np.random.default_rng(0).integers(4, 200, (12, 50)).tolist()
    scorer = Scorer(model, TOKENIZER)
    (found,) = scorer.token_logprobs(prompts, [[5, 6, 7]])
    np.testing.assert_allclose(found, forward_logprobs(model, prompts, [5, 6, 7]), atol=atol)
    assert 200 < scorer.language_model.backend._support.pass_tokens <= 300


def test_the_full_pass_multiplies_one_row_and_is_not_repeated():
    class Rows(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if "linear" in str(function):
                rows.append(args[0].shape[-2])
            return function(*args, **kwargs or {})

    rows = []
    backend = TransformersBackend(tiny_model(), TOKENIZER)
    with backend.running():
        assert backend._support.tested_tokens == 640
        with Rows():
            backend._check_full_pass([1000])
            assert rows == []
            compare_places(backend.model, backend._plain.head, 640)
    assert set(rows) == {1}


def test_a_limit_that_is_set_for_one_type_of_layer_is_found():
    dynamic = {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 4.0}
    rope = {"sliding_attention": {"rope_type": "default", "rope_theta": 1e4}, "full_attention": dynamic}
    model = tiny_model("gemma4", rope_parameters=rope, max_position_embeddings=30, global_head_dim=8)
    prompts = [list(range(10, 60)), list(range(100, 110))]
    (found,) = Scorer(model, TOKENIZER).token_logprobs(prompts, [[5, 6]])
    np.testing.assert_allclose(found, forward_logprobs(model, prompts, [5, 6]), atol=1e-4)
