import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny import VOCABULARY, tiny_model

from lm_eval_causal.core.errors import ModelError
from lm_eval_causal.probe.capture import Capture
from lm_eval_causal.probe.layers import Edit
from lm_eval_causal.probe.packing import pack_prompts

PACKED = ["gpt2", "gpt_neox", "llama", "qwen3", "opt", "cohere", "granite", "mixtral"]
ONE_BY_ONE = ["mistral", "gemma2", "bloom", "mpt", "gpt_neo", "mamba", "rwkv", "lfm2", "phi3"]
_tokens = np.random.default_rng(0).integers(4, VOCABULARY, 80).tolist()
PROMPTS = [_tokens[:40], _tokens[:3], _tokens[:20] + _tokens[50:60], _tokens[:40], _tokens[70:71], _tokens[:39]]


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def run(capture, prompts, edits=None):
    found = {
        place: pair for places, *rest in capture.run(prompts, edits) for place, *pair in zip(places, *rest, strict=True)
    }
    return [torch.stack([found[place][part] for place in range(len(prompts))]) for part in (0, 1)]


def hooks(model):
    return sum(len(module._forward_hooks) + len(module._forward_pre_hooks) for module in model.modules())


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=7), min_size=1, max_size=12), st.integers(1, 20))
def test_each_leaf_sees_exactly_its_own_prompt(prompts, budget):
    packs = pack_prompts(prompts, budget)
    assert sorted(index for pack in packs for index in pack.prompts) == list(range(len(prompts)))
    for pack in packs:
        assert len(pack.tokens) <= budget or len(pack.prompts) == 1
        assert not set(pack.leaves) & set(pack.parents)
        for index, leaf in zip(pack.prompts, pack.leaves, strict=True):
            seen = np.flatnonzero(pack.visible()[leaf])
            assert [(pack.positions[node], pack.tokens[node]) for node in seen] == list(enumerate(prompts[index]))


def test_a_shared_opening_is_computed_once():
    (pack,) = pack_prompts(PROMPTS, 512)
    assert len(pack.tokens) == 39 + 9 + len(PROMPTS)


@pytest.mark.parametrize("name", PACKED + ONE_BY_ONE)
def test_batched_states_equal_those_of_plain_passes(name, caplog):
    model = tiny_model(name)
    capture = Capture(model)
    states, logits = run(capture, PROMPTS)
    assert hooks(model) == 0
    assert capture.packed == (name in PACKED)
    assert ("one at a time" in caplog.text) == (name in ONE_BY_ONE)
    for row, prompt in enumerate(PROMPTS):
        plain = model(torch.tensor([prompt]), output_hidden_states=True, use_cache=False)
        first_block = plain.hidden_states[0 if name in ("mamba", "rwkv") else 1]  # those two omit the embeddings
        torch.testing.assert_close(states[row, 0], first_block[0, -1], atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(logits[row], plain.logits[0, -1], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(capture.layers.unembed(states[:, -1]), logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("length", "packed"), [(7, True), (8, True), (9, False)])
def test_prompts_about_as_long_as_a_sliding_window(length, packed):
    model, prompts = tiny_model("mistral"), [_tokens[:length], _tokens[30 : 30 + length]]
    capture = Capture(model)
    torch.testing.assert_close(
        run(capture, prompts)[1], model(torch.tensor(prompts)).logits[:, -1], atol=1e-4, rtol=1e-4
    )
    assert capture.packed == packed


@pytest.mark.parametrize("name", ["gpt2", "gpt_neox", "llama", "mamba"])
def test_patching_with_itself_changes_nothing_and_a_last_layer_donor_gives_its_logits(name):
    capture = Capture(tiny_model(name))
    states, logits = run(capture, PROMPTS)
    edits = [Edit(0, lambda _: states[0, 0]), Edit(1, lambda _: states[2, 1]), Edit(0, lambda _: states[2, 0]), None]
    _, patched = run(capture, [PROMPTS[0]] * 4, edits)
    torch.testing.assert_close(patched[[0, 1, 3]], logits[[0, 2, 0]], atol=1e-4, rtol=1e-4)
    assert (patched[2] - logits[0]).abs().max() > 0.01


def test_an_edit_in_a_pack_equals_one_in_a_plain_pass():
    model = tiny_model("llama", num_hidden_layers=3)
    _, packed = run(Capture(model), PROMPTS, [Edit(1, lambda state: -state)] * len(PROMPTS))
    with model.model.layers[1].register_forward_hook(lambda _, __, out: torch.cat([out[:, :-1], -out[:, -1:]], dim=1)):
        plain = torch.stack([model(torch.tensor([prompt])).logits[0, -1] for prompt in PROMPTS])
    torch.testing.assert_close(packed, plain, atol=1e-4, rtol=1e-4)


def test_hooks_come_off_after_an_error():
    model = tiny_model()
    with pytest.raises(ZeroDivisionError):
        run(Capture(model), PROMPTS[:1], [Edit(0, lambda _: 1 / 0)])
    assert hooks(model) == 0


def test_an_unsupported_model_is_named():
    with pytest.raises(ModelError, match=r"T5ForConditionalGeneration cannot be probed.*decoder-only"):
        Capture(tiny_model("t5"))
    with pytest.raises(ModelError, match="output head was not found"):
        Capture(tiny_model("llama").model)


def test_flash_attention_is_never_given_a_mask_of_ours(caplog):
    model, masks = tiny_model(), []
    capture = Capture(model)
    capture._config = copy.copy(model.config)
    capture._config._attn_implementation_internal = "flash_attention_2"
    model.register_forward_pre_hook(lambda _, __, named: masks.append(named.get("attention_mask")), with_kwargs=True)
    run(capture, PROMPTS)
    assert masks == [None] * len(PROMPTS)
    assert "flash_attention_2 takes no custom mask" in caplog.text


def test_out_of_memory_leads_to_single_prompts_and_then_to_a_message():
    def limit(_, args):
        if args[0].shape[1] > 45:
            raise torch.OutOfMemoryError

    (model := tiny_model()).get_input_embeddings().register_forward_pre_hook(limit)
    torch.testing.assert_close(run(Capture(model), PROMPTS), run(Capture(tiny_model()), PROMPTS), atol=1e-4, rtol=0)
    with pytest.raises(ModelError, match="not enough memory for one prompt"):
        run(Capture(model), [_tokens])
