"""Loading by name: multimodal wrappers, and arguments that make another model of one name."""

import copy

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from tiny import forward_greedy, forward_logprobs, save_tiny, tiny_model, tiny_tokenizer
from torch.testing._internal.two_tensor import TwoTensor

from lm_eval_causal import CausalError, Scorer
from lm_eval_causal.backends.hf import loading
from lm_eval_causal.backends.hf.identity import weights_fingerprint
from lm_eval_causal.harness.model import CausalHFLM

LOADERS = {
    "Scorer": lambda folder: Scorer.from_pretrained(folder, device="cpu"),
    "hf-causal": lambda folder: CausalHFLM(folder, device="cpu").scorer,
}


@pytest.mark.parametrize("way", LOADERS)
@pytest.mark.parametrize("name", ["ministral3", "gemma4", "llama4"])
def test_a_recent_architecture_runs_by_name(name, way, tmp_path):
    scorer = LOADERS[way](save_tiny(tmp_path, name))
    model = tiny_model(name)
    prompt = tiny_tokenizer().encode("abd")
    (record,) = scorer.score(["abd"], max_new_tokens=5, chat=False)
    assert record.answer_ids == forward_greedy(model, prompt, 5) != []
    (found,) = scorer.token_logprobs([prompt], [[7, 8]])
    np.testing.assert_allclose(found, forward_logprobs(model, [prompt], [7, 8]), atol=1e-4)


def test_a_folder_that_the_harness_read_as_a_number_gets_a_message():
    with pytest.raises(CausalError, match=r"\./1000"):
        CausalHFLM(1000, device="cpu")


def without_weights(folder, part):
    path = folder / "model.safetensors"
    weights = load_file(path)
    kept = {key: weight.clone() for key, weight in weights.items() if part not in key}
    assert len(kept) < len(weights)
    save_file(kept, path, {"format": "pt"})


def test_a_checkpoint_may_lack_its_vision_encoder_but_no_part_of_its_language_model(tmp_path):
    folder = save_tiny(tmp_path, "ministral3")
    without_weights(tmp_path, "vision_tower")
    (found,) = Scorer.from_pretrained(folder).token_logprobs([[5]], [[7]])
    np.testing.assert_allclose(found, forward_logprobs(tiny_model("ministral3"), [[5]], [7]), atol=1e-4)
    for part in ("layers.1.mlp.up_proj", "lm_head"):
        save_tiny(tmp_path, "ministral3")
        without_weights(tmp_path, part)
        with pytest.raises(CausalError, match=part):
            Scorer.from_pretrained(folder)


def test_arguments_that_can_change_the_values_give_another_identity_under_one_commit(tmp_path, monkeypatch):
    def identity(**arguments):
        """What names its cache, and the fingerprint that its runs store."""
        model = CausalHFLM(folder, device="cpu", **arguments)
        description = model.language_model.codec().info.description
        assert description.commit == "c0ffee"
        return model.causal_backend.fingerprint(), description.fingerprint

    folder = save_tiny(tmp_path)
    save_tiny(tmp_path / "step-1", seed=1)
    save_tiny(tmp_path / "step-2", seed=2)
    monkeypatch.setattr("lm_eval_causal.harness.model.origin", lambda name, *_, **__: {"commit": "c0ffee"})

    plain = weights_fingerprint(loading.load(folder, device="cpu").model), None
    assert identity() == identity(max_length=100, cache_dir=tmp_path, token="secret", batch_size=4) == plain
    variants = [
        {"subfolder": "step-1"},
        {"subfolder": "step-2"},
        {"attn_implementation": "eager"},
        {"rms_norm_eps": 0.1},
    ]
    identities = [plain, *(identity(**arguments) for arguments in variants)]
    assert [len(set(part)) for part in zip(*identities, strict=True)] == [5, 5]
    assert identity(subfolder="step-1") == identities[1]


def test_weights_that_wrap_other_tensors_are_hashed_by_those():
    def fingerprint(scale):
        model = tiny_model()
        model.register_buffer("quantised", TwoTensor(torch.ones(4), torch.full((4,), scale)))
        return weights_fingerprint(model)

    assert fingerprint(1.0) == fingerprint(1.0) != fingerprint(2.0)


def test_the_fingerprint_tells_which_adapter_is_in_use():
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(r=2, target_modules="all-linear")
    model = peft.get_peft_model(copy.deepcopy(tiny_model()), config)
    with model.disable_adapter():
        disabled = weights_fingerprint(model)
    assert disabled != weights_fingerprint(model)
    model.add_adapter("other", config)
    first = weights_fingerprint(model)
    model.set_adapter("other")
    assert weights_fingerprint(model) != first
    model.set_adapter("default")
    assert weights_fingerprint(model) == first
