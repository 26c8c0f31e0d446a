"""Answers that are generated in batches, against transformers' `generate` for one prompt."""

import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import chisquare
from simulated_gpu import simulate_gpu
from tiny import ARCHITECTURES, EOS, forward_greedy, forward_logprobs, tiny_model, tiny_tokenizer
from transformers import GenerationConfig

from benchmarks.budget import peak_bytes
from lm_eval_causal import CausalError, Scorer
from lm_eval_causal.backends.base import GenerateRequest, ScoreRequest
from lm_eval_causal.backends.hf.backend import TransformersBackend
from lm_eval_causal.backends.hf.fused import cpu_kernel
from lm_eval_causal.backends.hf.memory import bytes_per_token
from lm_eval_causal.backends.hf.sampling import Sampler
from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.prompts.codec import Codec
from lm_eval_causal.prompts.stopping import StopRule

PROMPTS = [tuple(range(10, 13)), tuple(range(40, 70)), (99,), tuple(range(100, 111))]
QUESTIONS = [f"Question {number}" + "?" * (number % 7) for number in range(36)]
SAMPLED = {"do_sample": True, "temperature": 0.8}


def widths(model):
    """The number of rows of each pass, from now on."""
    seen = []
    model.get_output_embeddings().register_forward_hook(lambda _, args, __: seen.append(len(args[0])))
    return seen


def alone(model, prompt, settings, seed, start):
    torch.manual_seed(seed)
    model.generation_config, inputs = GenerationConfig(), {"input_ids": torch.tensor([prompt])}
    inputs |= {"decoder_input_ids": torch.tensor([start])} if start else {}
    config = GenerationConfig(
        max_new_tokens=9, eos_token_id=EOS, pad_token_id=EOS, decoder_start_token_id=(start or [0])[0], **settings
    )
    ids = model.generate(**inputs, attention_mask=torch.ones_like(inputs["input_ids"]), generation_config=config)
    return tuple(ids[0, len(start or prompt) :].tolist())


def assert_as_alone(name, settings):
    """Returns the most rows in a pass."""
    model, tokenizer, decoding = tiny_model(name), tiny_tokenizer(), Decoding.read(settings, 9)
    backend = TransformersBackend(model, tokenizer)
    stop, start = StopRule(Codec(tokenizer, backend.info), decoding), backend.info.decoder_start
    with backend.running():
        seen, requests = widths(model), [GenerateRequest(one, seed, start) for seed, one in enumerate(PROMPTS)]
        found = dict(backend.generate(requests, decoding, stop))
    assert found == {seed: alone(model, prompt, settings, seed, start) for seed, prompt in enumerate(PROMPTS)}
    return max(seen)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_each_row_samples_from_its_own_stream(name):
    most = assert_as_alone(name, SAMPLED)
    assert most == len(PROMPTS) or name in ("rwkv", "gpt_neo", "phi3", "llama4", "zaya")  # where padding would matter


@pytest.mark.parametrize("name", ["llama", "t5"])
@pytest.mark.parametrize(
    "settings",
    [
        SAMPLED | {"top_k": 0, "top_p": 0.7, "min_p": 0.05},
        SAMPLED | {"typical_p": 0.8, "epsilon_cutoff": 0.01, "top_k": 9},
        SAMPLED | {"repetition_penalty": 1.7, "min_new_tokens": 4},
        {"repetition_penalty": 3.0},
    ],
    ids=str,
)
def test_settings_that_batch(name, settings):
    assert assert_as_alone(name, settings) >= len(PROMPTS)  # a draft adds rows


@pytest.mark.parametrize("settings", [{"no_repeat_ngram_size": 2}, SAMPLED | {"eta_cutoff": 0.01}], ids=str)
def test_other_settings_go_one_at_a_time(settings):
    assert assert_as_alone("llama", settings) == 1


def test_the_recurrent_states_of_many_short_prompts_stay_within_the_budget():
    # The heads have the size that they have in the released models.
    heads = {"linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_num_value_heads": 2}
    model, tokenizer, decoding = tiny_model("qwen3_5", hidden_size=256, **heads), tiny_tokenizer(), Decoding(2)
    backend = TransformersBackend(model, tokenizer, 2048)
    stop = StopRule(Codec(tokenizer, backend.info), decoding)
    requests = [GenerateRequest((token, 5)) for token in range(10, 110)]
    with backend.running():
        assert peak_bytes(lambda: backend.generate(requests, decoding, stop)) < 2048 * bytes_per_token(model)


@pytest.mark.parametrize("most", [None, 24, 6])
@pytest.mark.parametrize(("name", "row_tokens"), [("llama", 22), ("lfm2", 22 + 64)])  # a hybrid's row has a state too
def test_a_batch_spans_pools_as_far_as_the_budget_allows(name, row_tokens, most, monkeypatch):
    def counted(answers):
        with head.register_forward_pre_hook(lambda _, args: seen.append(len(args[0]))):
            yield from answers

    model, seen = tiny_model(name), []
    head = model.get_output_embeddings()
    generate = TransformersBackend.generate
    monkeypatch.setattr(TransformersBackend, "generate", lambda *a, **k: counted(generate(*a, **k)))
    scorer = Scorer(model, tiny_tokenizer(), token_budget=most and most * row_tokens)
    scorer.score(QUESTIONS, pool_size=2, max_new_tokens=5, chat=False, gen_kwargs=SAMPLED)  # so no draft adds rows
    most = most or len(QUESTIONS)  # the default budget holds them all
    assert most <= max(seen) <= most + 1  # one more of the shortest prompts may fit


@pytest.mark.parametrize("gen_kwargs", [None, SAMPLED], ids=["greedy", "sampled"])
@pytest.mark.parametrize("name", ["llama", "t5", "lfm2"])
def test_reading_tokens_seldom_as_on_a_gpu_changes_no_answer(name, gen_kwargs, monkeypatch):
    def answers():
        options = {"max_new_tokens": 19, "stop": list("aeiouAEIOU0123456789"), "gen_kwargs": gen_kwargs, "pool_size": 1}
        scorer = Scorer(tiny_model(name), tiny_tokenizer())
        return [one.answer_ids for one in scorer.score(QUESTIONS[:9], chat=False, **options)]

    expected = answers()
    simulate_gpu(monkeypatch, samples_in_one_call=False)
    assert answers() == expected
    assert len(set(map(len, expected))) > 1


@pytest.mark.parametrize("on_gpu", [False, True], ids=["cpu", "gpu"])
@pytest.mark.parametrize("budget", [330, 4096])
@pytest.mark.parametrize("name", ["llama", "gpt2", "gemma2", "gemma4", "gpt_oss"])
def test_shared_examples_and_passages_are_prefilled_once(name, budget, on_gpu, monkeypatch):
    if on_gpu:
        simulate_gpu(monkeypatch)
    ids = tuple(np.random.default_rng(0).integers(4, 260, 400).tolist())
    examples, passage = ids[:60], ids[60:110]
    prompts = [examples + ids[start : start + start % 7 + 1] for start in range(200, 260, 10)]
    prompts += [examples + passage + ids[start : start + 3] for start in (300, 300, 310, 320)]
    model, tokenizer, decoding, passes = tiny_model(name), tiny_tokenizer(), Decoding(10), []
    backend = TransformersBackend(model, tokenizer, budget)
    stop = StopRule(Codec(tokenizer, backend.info), decoding)
    with backend.running():
        with model.get_input_embeddings().register_forward_pre_hook(lambda _, args: passes.append(args[0].shape)):
            found = dict(backend.generate([GenerateRequest(prompt) for prompt in prompts], decoding, stop))
        scores = dict(backend.score([ScoreRequest(prompt, ids[390:394]) for prompt in prompts]))
    for index, prompt in enumerate(map(list, prompts)):
        assert [token for token in found[index] if token != EOS] == forward_greedy(model, prompt, 10)
        np.testing.assert_allclose(scores[index], forward_logprobs(model, [prompt], list(ids[390:394]))[0], atol=1e-4)
    prefills = [tokens for _, tokens in passes if tokens > 1]
    if budget == 4096:
        assert len(prefills) <= 4
    assert sum(prefills) <= (1 if budget == 4096 else 2) * len(examples) + len(passage) + 35


def test_sampling_in_one_call_follows_the_distribution_and_each_rows_own_stream(monkeypatch):
    simulate_gpu(monkeypatch)
    decoding, rows = Decoding.read(SAMPLED | {"top_k": 3}), range(4000)
    logits = torch.tensor([-9.0, 1.0, -5.0, 0.0, 0.5, -7.0]).expand(len(rows), -1)
    tokens = Sampler(decoding, rows, logits.device).draw(logits, rows)
    counts = tokens.bincount(minlength=6).numpy()
    assert counts[[0, 2, 5]].sum() == 0
    assert chisquare(counts[[1, 3, 4]], len(rows) * softmax(np.array([1, 0, 0.5]) / 0.8)).pvalue > 0.01
    assert Sampler(decoding, rows, logits.device).draw(logits[:40], rows[::100]).equal(tokens[::100])


def test_no_step_between_two_reads_waits_for_the_device(monkeypatch):
    class Reads(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            waits = ("tolist", "item", "__bool__", "__int__", "__float__", "nonzero", "cpu", "numpy")
            reads.extend([function.__name__] * (function.__name__ in waits))
            return function(*args, **kwargs or {})

    simulate_gpu(monkeypatch, fused_kernel=cpu_kernel)  # the stand-in for CUDA's reads its inputs
    backend, decoding, reads = TransformersBackend(tiny_model(), tiny_tokenizer()), Decoding.read(SAMPLED, 24), []
    stop = StopRule(Codec(tiny_tokenizer(), backend.info), decoding)
    requests = [GenerateRequest(prompt) for prompt in PROMPTS]
    with backend.running(), Reads():
        list(backend.generate(requests, decoding, stop))
    assert reads == ["tolist"] * 3


@pytest.mark.parametrize("name", ["llama", "bloom"])
def test_a_nan_while_sampling_names_its_document(name):
    model, tokenizer = tiny_model(name, tie_word_embeddings=False), tiny_tokenizer()
    model.get_input_embeddings().weight.data[tokenizer.encode("~")] = torch.nan
    with pytest.raises(CausalError, match=r"NaN.*'bad'"):
        Scorer(model, tokenizer).score(["fine", "a~b"], ids=["good", "bad"], gen_kwargs=SAMPLED, max_new_tokens=3)
