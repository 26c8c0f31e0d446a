"""Drafts save steps, and change no answer and no value."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import FAST, forward_greedy, forward_logprobs, model_info, tiny_model, tiny_tokenizer

from lm_eval_causal import Scorer
from lm_eval_causal.backends.hf import generation_loop
from lm_eval_causal.backends.hf.drafts import LONGEST_DRAFT, Drafter, Guess, as_text, guess

SHOTS = "Q: one two? A: three. Q: four five? A: six. "
QUESTIONS = [f"{SHOTS}Q: {'seven ' * number}" for number in range(3)] + ["abc" * 5, "Why?"]


@given(st.lists(st.sampled_from([0, 1, 0xD800, 250_000]), min_size=1, max_size=12))
def test_a_guess_is_what_followed_the_longest_and_latest_match(ids):
    matches = [(n, end) for end in range(len(ids)) for n in range(1, end + 1) if ids[end - n : end] == ids[-n:]]
    matched, end = max(matches, default=(0, len(ids)))
    assert guess(as_text(ids)) == (tuple((ids[end:] * LONGEST_DRAFT)[:LONGEST_DRAFT]), matched)


def test_drafts_stop_where_guesses_fail_and_return_where_they_hold():
    drafter, found = Drafter(), Guess((1, 2, 3), 3)
    assert drafter.draft(found, 0.3)
    for _ in range(5):
        drafter.learn(found, [9])
    assert drafter.draft(found, 0.3) == ()
    for _ in range(20):
        drafter.learn(found, found.tokens)
    assert drafter.draft(found, 0.3) == found.tokens


@pytest.mark.parametrize("name", sorted(FAST.keys() - {"bart"}))  # BART's positions keep it out of the engine
def test_right_and_wrong_drafts_leave_the_answers_of_a_plain_forward_pass(name, monkeypatch):
    def guessed(text):
        """The true continuation, with every sixth token wrong."""
        done = next(len(text) - len(start) for start, whole in truth.items() if whole.startswith(text))
        rest = next(whole[len(text) :] for whole in truth.values() if whole.startswith(text))
        calls.append(text)
        return Guess(tuple(ord(token) ^ (place % 6 == 5) for place, token in enumerate(rest, done)), 12)

    model, calls = tiny_model(name), []
    scorer = Scorer(model, tiny_tokenizer(), token_budget=3 * 64 * 3)
    prompts = [tiny_tokenizer().encode(question) for question in QUESTIONS]
    answers = [forward_greedy(model, prompt, 20) for prompt in prompts]
    start = list(model_info(model, tiny_tokenizer()).decoder_start)
    truth = {as_text(p + start): as_text(p + start + a) for p, a in zip(prompts, answers, strict=True)}
    assert scorer.language_model.backend.takes_fast_path()  # the self-check has prompts of its own
    monkeypatch.setattr(generation_loop, "guess", guessed)
    records = scorer.score(QUESTIONS, pool_size=1, chat=False, max_new_tokens=20)
    assert 0 < len(calls) < 0.7 * sum(map(len, answers))
    for one, prompt, answer in zip(records, prompts, answers, strict=True):
        if tiny_tokenizer().decode(answer).strip():  # blanks alone are an empty answer
            assert one.answer_ids == answer
            assert one.pool_logprobs_bits * np.log(2) == pytest.approx(
                forward_logprobs(model, [prompt], answer), abs=1e-3
            )


@pytest.mark.parametrize("budget", [None, 250])
@pytest.mark.parametrize("name", ["llama", "bart"])
def test_long_answers_in_slots_that_are_used_again(name, budget):
    model = tiny_model(name)
    records = Scorer(model, tiny_tokenizer(), token_budget=budget).score(
        QUESTIONS, pool_size=1, chat=False, max_new_tokens=50
    )
    assert [one.answer_ids for one in records] == [
        forward_greedy(model, tiny_tokenizer().encode(q), 50) for q in QUESTIONS
    ]
