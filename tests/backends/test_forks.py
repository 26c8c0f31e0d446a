"""The batched path: its plans, played through with tokens in place of caches, and its values on hybrid models."""

import sys
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from simulated_gpu import simulate_gpu
from tiny import FORKED, VOCABULARY, forward_logprobs, tiny_model, tiny_tokenizer
from transformers import DynamicCache

from lm_eval_causal.backends.base import Edit, ScoreRequest, SpanRequest, StateRequest
from lm_eval_causal.backends.hf.backend import TransformersBackend
from lm_eval_causal.backends.hf.forks import BatchLimits, plan_batches
from lm_eval_causal.backends.hf.prefix_tree import Branch
from lm_eval_causal.backends.hf.self_check import Sharing

IDS = tuple(np.random.default_rng(0).integers(4, VOCABULARY, 2000).tolist())
SHOTS = IDS[:70]
PROMPTS = [SHOTS + IDS[100 * number : 100 * number + 20 + number] for number in range(1, 5)]
OPTIONS = [IDS[900:901], IDS[910:912], IDS[920:926], IDS[930:941]]


@st.composite
def branches(draw):
    pieces = st.sampled_from([(0,), (1,), (2,), (7,) * 9, (8,) * 12])
    ids = sum(draw(st.lists(pieces, min_size=1, max_size=5)), ())
    return Branch(ids, draw(st.integers(0, len(ids) - 1)), (), draw(st.booleans()))


sizes = st.integers(1, 400), st.integers(1, 60), st.integers(1, 10), st.integers(0, 5)


@settings(max_examples=300)
@given(st.lists(branches(), min_size=1, max_size=12), st.builds(BatchLimits, *sizes, st.just(True), st.booleans()))
def test_each_output_comes_once_from_a_token_that_follows_exactly_its_own_sequence(sequences, limits):
    found, ended = {index: [] for index in range(len(sequences))}, []
    for batch in plan_batches(sequences, limits):
        width = max(map(len, batch.rows))
        earlier = [batch.source.cache[row] if batch.source.cache else () for row in batch.source_rows]
        whole = [before + row for before, row in zip(earlier, batch.rows, strict=True)]
        if batch.target:
            assert {len(row) for row in batch.rows} == {width}
            batch.target.cache = whole
        assert len(batch.rows) == 1 or len(batch.rows) * width <= limits.pass_tokens
        all_rows = [row for output in batch.outputs for row in output.rows]
        for output in batch.outputs:
            assert output.offset == len(found[output.branch])
            for row, column in (divmod(place, width) for place in output.rows):
                found[output.branch].append(whole[row][: len(earlier[row]) + column + 1])
            ended += [output.branch] * output.is_last
            if output.is_last and sequences[output.branch].own_last_token:
                assert all_rows.count(output.rows[-1]) == 1
    assert sorted(ended) == list(found)
    for index, (ids, first_output, *_) in enumerate(sequences):
        assert found[index] == [ids[: end + 1] for end in range(first_output, len(ids))]


def run(model, work, budget=None):
    """Returns the results of `work`, and the shape of each pass."""
    backend, shapes = TransformersBackend(model, tiny_tokenizer(), budget), []
    with (
        backend.running(),
        model.get_input_embeddings().register_forward_pre_hook(lambda _, a: shapes.append(a[0].shape)),
    ):
        return dict(work(backend)), shapes


def assert_scores_exact(model, requests, budget=None):
    found, shapes = run(model, lambda backend: backend.score(requests), budget)
    for index, (prompt, answer, _) in enumerate(requests):
        np.testing.assert_allclose(found[index], forward_logprobs(model, [list(prompt)], list(answer))[0], atol=1e-4)
    return shapes


@pytest.mark.parametrize("name", FORKED)
def test_examples_and_questions_are_computed_once(name):
    requests = [ScoreRequest(prompt, option) for prompt in PROMPTS for option in OPTIONS]
    shapes = assert_scores_exact(tiny_model(name), requests)
    assert shapes[:2] == [(1, len(SHOTS)), (len(PROMPTS), 21)]
    assert len(shapes) <= 5
    assert sum(shape.numel() for shape in shapes) < 3.2 * len(PROMPTS[0]) + 20


def test_short_rows_are_not_padded_to_a_state_space_layers_long_chunks():
    model, sizes = tiny_model("granite_4h", mamba_chunk_size=256), set()
    model.model.layers[0].mamba.register_forward_pre_hook(lambda layer, _: sizes.add(layer.chunk_size))
    assert_scores_exact(model, [ScoreRequest(prompt, option) for prompt in PROMPTS for option in OPTIONS])
    assert sizes == {16, 32, 64, 256}  # the last is that of the plain passes
    assert model.model.layers[0].mamba.chunk_size == 256


def test_short_rows_are_not_padded_to_the_delta_rules_long_chunks(monkeypatch):
    model, sizes = tiny_model("qwen3_5"), set()
    source = sys.modules[type(model).__module__]
    delta_rule = source.torch_chunk_gated_delta_rule

    def recording(query, *args, chunk_size=64, **kwargs):
        sizes.add((query.shape[1], chunk_size))
        return delta_rule(query, *args, chunk_size=chunk_size, **kwargs)

    monkeypatch.setattr(source, "torch_chunk_gated_delta_rule", recording)
    _, shapes = run(model, lambda backend: backend.score([ScoreRequest(one, OPTIONS[0]) for one in PROMPTS]))
    assert {(width, min(width, 64)) for _, width in shapes if width > 1} <= sizes
    assert min(width for _, width in shapes) < 64
    assert source.torch_chunk_gated_delta_rule is recording


@pytest.mark.parametrize("name", ["mamba", "rwkv"])
def test_the_last_resort_batches_and_reads_a_prompt_once_for_its_one_token_options(name):
    requests = [ScoreRequest(prompt, (letter,)) for prompt in PROMPTS for letter in range(10, 14)]
    assert assert_scores_exact(tiny_model(name), requests) == [(len(PROMPTS), len(PROMPTS[-1]))]


@pytest.mark.parametrize("name", ["qwen3_5", "nemotron_h"])
def test_edited_states_and_spans_after_a_fork_equal_plain_passes(name):
    model = tiny_model(name)
    edits = [StateRequest(prompt, Edit(0, lambda state, by=by: by * state)) for prompt in PROMPTS for by in (1, -1, 2)]
    edited, shapes = run(model, lambda backend: backend.hidden_states(edits))
    assert shapes[0] == (1, len(SHOTS))
    for index, (prompt, edit) in enumerate(edits):

        def change(_, __, out, edit=edit):
            return torch.cat([out[:, :-1], edit.change(out[:, -1:])], 1)

        with torch.no_grad(), model.model.layers[0].register_forward_hook(change):
            expected = model(torch.tensor([prompt])).logits[0, -1].log_softmax(-1)
        np.testing.assert_allclose(edited[index].logprobs, expected, atol=1e-4)

    spans = [SpanRequest(prompt, option, 60, len(prompt + option)) for prompt in PROMPTS for option in OPTIONS]
    means, _ = run(model, lambda backend: backend.span_states(spans))
    for index, span in enumerate(spans):
        with torch.no_grad():
            states = model(torch.tensor([span.fed]), output_hidden_states=True).hidden_states[1][0]
        np.testing.assert_allclose(means[index].states[0], states[60:].mean(0), atol=1e-4)


def test_the_cuts_of_a_reasoning_curve_share_the_reasoning():
    requests = [ScoreRequest(IDS[:cut] + IDS[1500:1504], IDS[1600:1603]) for cut in range(50, 850, 50)]
    shapes = assert_scores_exact(tiny_model("lfm2"), requests)
    assert sum(shape.numel() for shape in shapes) < 1.2 * 800


@pytest.mark.parametrize("budget", [400, 1500])
def test_the_caches_that_exist_at_one_time_stay_within_the_token_budget(budget, monkeypatch):
    def record(_, __, ___):
        held.append(sum(cache.layers[1].keys[:, 0, :, 0].numel() for cache in caches))

    def update(cache, *arguments, real=DynamicCache.update, **options):
        caches.add(cache)
        return real(cache, *arguments, **options)

    simulate_gpu(monkeypatch, pass_cost=8)
    model, caches, held = tiny_model("lfm2"), weakref.WeakSet(), []
    prompts = [SHOTS + IDS[start : start + 30] for start in range(100, 1300, 30)]
    backend = TransformersBackend(model, tiny_tokenizer(), budget)
    with backend.running(), model.model.layers[1].register_forward_hook(record):
        monkeypatch.setattr(DynamicCache, "update", update)
        list(backend.score([ScoreRequest(prompt, option) for prompt in prompts for option in OPTIONS]))
    assert budget / 4 < max(held) <= budget


def test_a_state_that_the_model_ignores_is_found_in_bfloat16():
    model = tiny_model("mamba", initializer_range=0.02).bfloat16()
    assert TransformersBackend(model, tiny_tokenizer()).sharing is Sharing.BATCHES


def test_a_cache_that_mixes_up_its_rows_is_not_used(monkeypatch):
    reorder = DynamicCache.reorder_cache
    monkeypatch.setattr(DynamicCache, "reorder_cache", lambda cache, rows: reorder(cache, torch.zeros_like(rows)))
    assert TransformersBackend(tiny_model("lfm2"), tiny_tokenizer()).sharing is Sharing.BATCHES


def test_a_model_whose_rows_affect_each_other_runs_them_one_by_one():
    model = tiny_model("lfm2")
    model.model.layers[0].register_forward_hook(lambda _, __, out: out + out.mean(0))
    shapes = assert_scores_exact(model, [ScoreRequest(IDS[start : start + 9], (5,)) for start in (0, 0, 20)])
    assert shapes == [(1, 9), (1, 9)]
