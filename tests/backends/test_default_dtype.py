"""With no dtype named, a model runs in half precision only where rounding does not matter.

On a GPU the default dtype is the checkpoint's own. These tests make it so on the CPU.
"""

import json
import math
import weakref

import pytest
import torch
from accelerate import cpu_offload
from simulated_gpu import simulate_gpu
from tiny import save_tiny, tiny_model, tiny_tokenizer
from transformers import AutoConfig

from lm_eval_causal import Scorer, load_runs
from lm_eval_causal.backends.hf import loading
from lm_eval_causal.backends.hf.precision import find_rounding_problem
from lm_eval_causal.data.sources import load
from lm_eval_causal.harness.model import CausalHFLM

WARNING = "rounding alone moves"
LOADERS = {
    "Scorer": lambda folder, **named: Scorer.from_pretrained(folder, device="cpu", **named),
    "hf-causal": lambda folder, **named: CausalHFLM(folder, device="cpu", **named).scorer,
}


@pytest.fixture(autouse=True)
def _as_on_a_gpu(monkeypatch):
    simulate_gpu(monkeypatch)


def save_as_bfloat16(folder, initializer_range, **settings):
    """The config says bfloat16 and the file holds float32, so converting a loaded copy would lose digits."""
    save_tiny(folder, initializer_range=initializer_range)
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"dtype": "bfloat16"} | settings))
    return str(folder)


@pytest.fixture(scope="module")
def fragile(tmp_path_factory):
    """Large weights amplify rounding."""
    return save_as_bfloat16(tmp_path_factory.mktemp("fragile"), initializer_range=1.0)


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return save_as_bfloat16(tmp_path_factory.mktemp("sound"), initializer_range=0.02)


@pytest.mark.parametrize("way", LOADERS)
def test_a_fragile_model_gets_its_checkpoints_own_weights_in_float32(way, fragile, caplog):
    scorer = LOADERS[way](fragile)
    scorer.token_logprobs([[5]], [[6]])
    torch.testing.assert_close(
        scorer.model.state_dict(), tiny_model(initializer_range=1.0).state_dict(), atol=0, rtol=0
    )
    assert not [record for record in caplog.records if WARNING in record.message and record.levelname == "WARNING"]


@pytest.mark.parametrize("way", LOADERS)
def test_a_sound_model_keeps_its_half_precision(way, sound, caplog):
    scorer = LOADERS[way](sound)
    scorer.token_logprobs([[5]], [[6]])
    assert scorer.model.dtype == torch.bfloat16
    assert WARNING not in caplog.text


@pytest.mark.parametrize("way", LOADERS)
@pytest.mark.parametrize("dtype", ["bfloat16", "auto"])
def test_a_named_dtype_is_kept_with_a_warning(way, dtype, fragile, caplog):
    scorer = LOADERS[way](fragile, dtype=dtype)
    scorer.token_logprobs([[5]], [[6]])
    assert scorer.model.dtype == torch.bfloat16
    assert WARNING in caplog.text


def test_a_model_that_is_passed_in_is_kept_with_a_warning(caplog):
    model = tiny_model(initializer_range=1.0).bfloat16()
    Scorer(model, tiny_tokenizer()).token_logprobs([[5]], [[6]])
    assert model.dtype == torch.bfloat16
    assert WARNING in caplog.text


@pytest.mark.parametrize("way", LOADERS)
def test_the_half_copy_is_freed_first_and_is_loaded_again_where_float32_fails(way, fragile, monkeypatch):
    def load_half_only(auto_class, name, **options):
        if options["dtype"] in ("float32", torch.float32):
            assert half_copies[0]() is None
            raise torch.OutOfMemoryError
        model = load_whole(auto_class, name, **options)
        half_copies.append(weakref.ref(model))
        return model

    half_copies, load_whole = [], loading.load_whole
    monkeypatch.setattr(loading, "load_whole", load_half_only)
    monkeypatch.setattr("lm_eval_causal.harness.model.load_whole", load_half_only)
    assert LOADERS[way](fragile).model.dtype == torch.bfloat16
    assert len(half_copies) == 2


def spy_on_loading(monkeypatch, change=lambda model: model):
    """The options of each load of weights, from now on. No quantiser is installed, so none is asked to load them."""

    def load(auto_class, name, **options):
        seen.append(options)
        config = AutoConfig.from_pretrained(name)
        vars(config).pop("quantization_config", None)
        return change(load_whole(auto_class, name, **options | {"config": config, "quantization_config": None}))

    seen, load_whole = [], loading.load_whole
    monkeypatch.setattr(loading, "load_whole", load)
    monkeypatch.setattr("lm_eval_causal.harness.model.load_whole", load)
    return seen


def quantised_on_loading(model):
    model.config.quantization_config = {"quant_method": "bitsandbytes"}
    return model


@pytest.mark.parametrize("way", LOADERS)
@pytest.mark.parametrize("reason", ["large", "offloaded", "quantised"])
def test_a_fragile_model_that_float32_would_not_suit_runs_as_in_hf(way, reason, fragile, monkeypatch, caplog):
    changes = {"offloaded": lambda model: cpu_offload(model, torch.device("cpu")), "quantised": quantised_on_loading}
    loads = spy_on_loading(monkeypatch, changes.get(reason, lambda model: model))
    if reason == "large":  # float32 weights would just fit, and leave no room
        simulate_gpu(monkeypatch, free_bytes=int(2.2 * tiny_model().num_parameters()))
    scorer = LOADERS[way](fragile)
    scorer.token_logprobs([[5]], [[6]])
    assert (scorer.model.dtype, len(loads)) == (torch.bfloat16, 1)
    assert WARNING in caplog.text


@pytest.mark.parametrize("on_gpu", [True, False])
@pytest.mark.parametrize("method", ["gptq", "awq"])
def test_a_quantised_checkpoint_is_loaded_once_with_the_dtype_and_device_map_of_hf(
    method, on_gpu, tmp_path, monkeypatch
):
    if not on_gpu:
        monkeypatch.undo()
    folder = save_as_bfloat16(tmp_path, 1.0, quantization_config={"quant_method": method, "bits": 4})
    loads = spy_on_loading(monkeypatch)
    Scorer.from_pretrained(folder, device="cpu")
    assert [(options["dtype"], options["device_map"]) for options in loads] == [("auto", {"": "cpu"})]


@pytest.mark.parametrize("way", LOADERS)
def test_an_adapter_on_a_fragile_model_is_loaded_again_too(way, fragile, tmp_path):
    import peft

    base = Scorer.from_pretrained(fragile, dtype="float32", device="cpu").model
    config = peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["v_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(base, config).eval()
    adapted.save_pretrained(tmp_path)
    (expected,) = Scorer(adapted, tiny_tokenizer()).token_logprobs([[5, 6]], [[7, 8]])
    (found,) = LOADERS[way](str(tmp_path)).token_logprobs([[5, 6]], [[7, 8]])
    assert found == pytest.approx(expected, abs=1e-3)


def test_score_sweep_and_probe_store_the_dtype_that_they_ran_in(
    fragile, command, write_rows, tmp_path, no_environment_survey
):
    questions = write_rows([{"question": "Why?", "answer": "Because."}])
    assert command("score", questions, "--model", fragile, "--output", tmp_path / "runs/score") == 0
    flags = "--tasks", "openended_difficulty", "--limit", 1, "--gen-kwargs", "max_gen_toks=2"
    assert command("sweep", "--models", fragile, *flags, "--output", tmp_path / "runs/sweep") == 0
    assert [run.model.dtype for run in load_runs([tmp_path / "runs"])] == ["float32", "float32"]

    stories = write_rows(load("tongue_tie_demo").rows[:8], "stories.jsonl")
    flags = "--data-file", stories, "--quick", "--permutations", 19
    assert command("probe", "--model", fragile, *flags, "--output", tmp_path / "probe") == 0
    assert [audit.model.dtype for audit in load_runs([tmp_path / "probe"])] == ["float32"]


def test_mixed_precision_is_stored_as_the_dtype_of_its_products(tiny_folder):
    model = CausalHFLM(tiny_folder, device="cpu", mixed_precision_dtype="bfloat16")
    assert model.causal_backend.info.description.dtype == "bfloat16"


def test_an_overflow_counts_as_rounding_that_matters():
    model = tiny_model(initializer_range=0.02)
    model.model.layers[0].mlp.up_proj.weight.data *= 1e5
    model.model.layers[0].mlp.down_proj.weight.data *= 1e5
    problem = find_rounding_problem(model.half(), tiny_tokenizer())
    assert math.isnan(problem.change)
    assert "not finite" in str(problem)


@pytest.mark.parametrize("name", ["t5", "bart"])
def test_the_check_reaches_the_embeddings_of_an_encoder_decoder_model(name):
    model = tiny_model(name)
    for weight in model.parameters():
        weight.data *= 4
    assert find_rounding_problem(model.bfloat16(), tiny_tokenizer())


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("EleutherAI/pythia-70m", torch.float32), ("HuggingFaceTB/SmolLM2-135M-Instruct", torch.bfloat16)],
)
def test_real_checkpoints(name, dtype):
    assert Scorer.from_pretrained(name, device="cpu").model.dtype == dtype
