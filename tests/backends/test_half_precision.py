"""The fast path is right, or not used, in bfloat16 as well as in float32."""

import numpy as np
import pytest
import torch
from tiny import ARCHITECTURES, FAST, FAST_WHEN_SHORT, forward_logprobs, tiny_model, tiny_tokenizer

from lm_eval_causal import Scorer
from lm_eval_causal.backends.hf.self_check import Sharing

PROMPT, ANSWER = list(range(20, 32)), list(range(40, 48))


def sharing(model):
    scorer = Scorer(model, tiny_tokenizer())
    (found,) = scorer.token_logprobs([PROMPT], [ANSWER])
    assert np.abs(found - forward_logprobs(model, [PROMPT], ANSWER)).mean() < 0.1
    return scorer.language_model.backend.sharing


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_choice_of_path_does_not_depend_on_the_dtype(name, dtype):
    without_our_attention = Sharing.BATCHES if name in ("mamba", "rwkv") else Sharing.CACHE
    expected = Sharing.ATTENTION if name in FAST | FAST_WHEN_SHORT else without_our_attention
    assert sharing(tiny_model(name).to(dtype)) is expected


def faint_link(model):
    model.model.layers[1].mlp.register_forward_hook(lambda _, __, out: out + 1e-6 * out.cumsum(1))


def reads_earlier_ids(model):
    model.model.embed_tokens.register_forward_hook(
        lambda _, args, out: out + 1e-3 * args[0].cumsum(1)[..., None].to(out)
    )


def ignores_position_ids(model):
    model.model.rotary_emb.register_forward_pre_hook(
        lambda _, args, __: ((args[0], torch.arange(args[0].shape[1])[None]), {}), with_kwargs=True
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("change", [faint_link, reads_earlier_ids, ignores_position_ids])
def test_what_rounding_would_hide_from_a_trial_is_still_refused(change, dtype):
    model = tiny_model(initializer_range=0.02).to(dtype)
    change(model)
    assert sharing(model) < Sharing.ATTENTION
