"""Attention as it runs on CUDA: shapes, dtypes and memory with fake tensors, and values with a stand-in kernel."""

import math

import numpy as np
import pytest
import torch
from simulated_gpu import strict_kernel
from tiny import forward_greedy, forward_logprobs, tiny_model, tiny_tokenizer
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from lm_eval_causal import Scorer
from lm_eval_causal.backends.hf import fused, kernels
from lm_eval_causal.backends.hf.kernels import AttentionSpec, KeysAndValues, attend
from lm_eval_causal.backends.hf.prefix_tree import Branch, Limits, plan_passes
from lm_eval_causal.backends.hf.tree_attention import TreeAttention


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names, self.most_bytes = [], 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        self.names.append(operation.__name__)
        sizes = [one.untyped_storage().nbytes() for one in tree_leaves(result) if isinstance(one, torch.Tensor)]
        self.most_bytes = max([self.most_bytes, *sizes])
        return result


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_step_of_generation_is_one_fused_call_that_copies_no_keys(dtype):
    with FakeTensorMode():
        shapes = (40, 32, 1, 128), (40, 8, 1001, 128), (40, 1, 1, 1001)
        query, keys, bias = (torch.empty(shape, dtype=dtype, device="cuda") for shape in shapes)
        assert kernels.fused_kernel(keys, keys) is fused.on_cuda
        with Operations() as seen:
            found = attend(query, keys, keys, AttentionSpec(0.1, True), bias)
    assert (found.output.shape, found.output.dtype, found.log_mass.shape) == (query.shape, dtype, query.shape[:3])
    assert seen.names.count("_scaled_dot_product_efficient_attention.default") == 1
    assert seen.most_bytes < keys.nbytes / 100


def answers_under_a_prompt(query, own, prompt, spec):
    """Ten answers that lie end to end in one pass, and see the prompt's keys and their own."""
    length, prompt_length = query.shape[2] // 10, prompt.shape[2]
    answers = [(number,) * length for number in range(10)]
    branches = [Branch((-1,) * prompt_length + answer, prompt_length) for answer in answers]
    (step,) = plan_passes(branches, Limits(10_000, 1024, 10**6), path=(-1,) * prompt_length)
    return TreeAttention(step, [KeysAndValues(prompt, prompt)], {}, has_outputs=True)(0, query, own, own, spec)


@pytest.mark.parametrize("changes", [{}, {"window": 4096}, {"window": 4096, "softcap": 50.0}], ids=str)
def test_ten_answers_under_a_long_prompt_in_the_shapes_of_an_8b_model(changes, monkeypatch):
    """On `meta`, where reading a value fails too: a build without CUDA cannot index fake CUDA tensors."""
    monkeypatch.setattr(kernels, "fused_kernel", lambda *_: fused.on_cuda)
    spec, shapes = AttentionSpec(0.1, True, **changes), ((1, 32, 2560, 128), (1, 8, 2560, 128), (1, 8, 32_000, 128))
    query, own, shared = (torch.empty(shape, dtype=torch.bfloat16, device="meta") for shape in shapes)
    with Operations() as seen:
        output = answers_under_a_prompt(query, own, shared, spec)
    assert (output.shape, output.dtype) == (query.shape, torch.bfloat16)
    assert seen.most_bytes <= 2**27  # all the scores at once would take 10 GB
    assert any("efficient_attention" in name for name in seen.names) == ("softcap" not in changes)


@pytest.mark.parametrize("kernel", [fused.on_cuda, None], ids=["cuda", "unfused"])
@pytest.mark.parametrize("name", ["gpt2", "llama", "mistral", "gemma2", "t5", "bart"])
def test_each_route_in_small_pieces_equals_a_plain_pass(name, kernel, monkeypatch, caplog):
    monkeypatch.setattr(fused, "_CUDA_KERNEL", strict_kernel)
    monkeypatch.setattr(kernels, "fused_kernel", lambda *_: kernel)
    monkeypatch.setattr(kernels, "_SCORES", 200)
    model, questions = tiny_model(name), ["abd", "Why does ice float on water, and not melt"]
    tokenizer = tiny_tokenizer(adds_eos=model.config.is_encoder_decoder)
    prompts = list(map(tokenizer.encode, questions))
    records = Scorer(model, tokenizer).score(questions, max_new_tokens=12, chat=False)
    for prompt, record in zip(prompts, records, strict=True):
        assert record.answer_ids == forward_greedy(model, prompt, 12)
        nats = forward_logprobs(model, [prompt], record.answer_ids)[0]
        np.testing.assert_allclose(record.pool_logprobs_bits[record.own_index] * math.log(2), nats, atol=1e-4)
    assert "plain path" not in caplog.text


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("changes", [{}, {"window": 40}], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_the_real_kernel_agrees_with_the_cpu(dtype, changes):
    shapes, spec = ((1, 8, 150, 64), (1, 2, 150, 64), (1, 2, 301, 64)), AttentionSpec(0.125, True, **changes)
    tensors = [torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype) for shape in shapes]
    cpu, gpu = (
        answers_under_a_prompt(query, own, shared, spec)
        for query, own, shared in ([one.float() for one in tensors], [one.cuda() for one in tensors])
    )
    torch.testing.assert_close(gpu.float().cpu(), cpu, atol=0.05, rtol=0)
