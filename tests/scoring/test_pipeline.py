"""The pipeline over a fake back end."""

import math

import numpy as np
import pytest
from fake import FakeBackend, fake_logprobs, run_rows
from hypothesis import given
from hypothesis import strategies as st
from tiny import BOS, tiny_tokenizer

from lm_eval_causal import CausalError
from lm_eval_causal.core.keys import Key
from lm_eval_causal.data.lists import rows_from_lists
from lm_eval_causal.metrics.base import Query

QUESTIONS = [f"Why {n}?" for n in range(6)]
TOKENIZER = tiny_tokenizer()


def run(backend, cache=None, questions=QUESTIONS, answers=None, gen_kwargs=None, **options):
    settings = {"pool_size": 2, "max_new_tokens": 5, "gen_kwargs": gen_kwargs} | options
    return run_rows(backend, rows_from_lists(questions, answers), cache, **settings)


def stored(records):
    return [record.to_dict() for record in records]


@pytest.mark.parametrize("batch_size", [1, 4, 100])
def test_each_answer_is_scored_once_under_each_prompt_of_its_pool_and_the_baseline(batch_size):
    backend = FakeBackend(batch_size=batch_size)
    records = run(backend)
    by_id = {record.pool_ids[record.own_index]: record.question for record in records}
    assert [record.question for record in records] == QUESTIONS
    for record in records:
        prompts = [*(TOKENIZER.encode(by_id[question]) for question in record.pool_ids), [BOS]]
        expected = [fake_logprobs(prompt, record.answer_ids) / math.log(2) for prompt in prompts]
        np.testing.assert_allclose([*record.pool_logprobs_bits, record.baseline_logprobs_bits], expected)
    assert (len(backend.generated), len(backend.scored), len(set(backend.scored))) == (6, 18, 18)


@pytest.mark.parametrize("lasts", [0, 1, 5, 6, 17])
@pytest.mark.parametrize("gen_kwargs", [None, {"do_sample": True}])
def test_after_an_interruption_nothing_is_computed_twice(lasts, gen_kwargs):
    cache, first, second = {}, FakeBackend(lasts=lasts), FakeBackend()
    with pytest.raises(KeyboardInterrupt):
        run(first, cache, gen_kwargs=gen_kwargs)
    assert stored(run(second, cache, gen_kwargs=gen_kwargs)) == stored(run(FakeBackend(), gen_kwargs=gen_kwargs))
    assert (len(first.generated + second.generated), len(first.scored + second.scored)) == (6, 18)


def test_another_pool_reuses_the_answers_and_another_decoding_does_not():
    cache, pooled, sampled = {}, FakeBackend(), FakeBackend()
    run(FakeBackend(), cache)
    assert stored(run(pooled, cache, pool_size=6)) == stored(run(FakeBackend(), pool_size=6))
    run(sampled, cache, gen_kwargs={"temperature": 0.5})
    assert (len(pooled.generated), len(pooled.scored), len(sampled.generated)) == (0, 6 * 4, 6)


def test_a_value_that_is_not_finite_names_its_document_and_is_not_kept():
    class Overflows(FakeBackend):
        def score(self, requests):
            bad = tuple(TOKENIZER.encode(" bad"))
            return ((i, row * (math.nan if requests[i].answer == bad else 1)) for i, row in super().score(requests))

    cache, answers = {}, ["So."] * 4 + ["bad", "So."]
    with pytest.raises(CausalError, match="document '4'"):
        run(Overflows(), cache, answers=answers)
    assert all(math.isfinite(record.qaci) for record in run(FakeBackend(), cache, answers=answers))


class Asking:
    """A metric that asks one query, and stores its total under `key`."""

    KEYS = (Key("total"),)

    def __init__(self, query_of, key="total"):
        self.query_of, self.key = query_of, key

    def queries(self, case):
        return {"only": [self.query_of(case)]}

    def compute(self, case, bits):
        return {self.key: bits["only"][0].sum()}


@given(st.text("abc", max_size=40), st.text("xyz", min_size=1, max_size=40))
def test_a_metric_may_change_the_prompt_and_ask_for_any_prefix_and_target(prefix, target):
    def query_of(case):
        shouted = case.own.with_fields({"question": case.record.question.upper()})
        return Query(shouted, tuple(TOKENIZER.encode(prefix)), tuple(TOKENIZER.encode(target)))

    backend = FakeBackend()
    (record,) = run(backend, questions=["why\n"], answers=["so"], metrics=[Asking(query_of)])
    expected = fake_logprobs(*TOKENIZER([f"WHY\n{prefix}", target]).input_ids).sum() / math.log(2)
    assert record.scores["total"] == pytest.approx(expected)
    assert len(backend.scored) == 1


def test_a_prompt_is_cut_to_leave_room_for_a_target_longer_than_the_answer():
    backend = FakeBackend(context_length=100)
    metric = Asking(lambda case: Query(case.own, case.answer * 10, case.answer * 10))
    run(backend, questions=["why " * 20], answers=["so"], metrics=[metric])
    (request,) = backend.scored
    assert 95 <= len(request.prompt) + len(request.answer) <= 100


def test_a_key_that_a_metric_does_not_declare_is_an_error():
    metric = Asking(lambda case: Query(case.own, (), case.answer), key="totall")
    with pytest.raises(KeyError, match=r"'totall'.*declare only: total"):
        run(FakeBackend(), metrics=[metric])
