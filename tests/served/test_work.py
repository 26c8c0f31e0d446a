"""A served model gives what the same model gives in process, and its server is kept busy with no wasted work."""

import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from served.comparing import CONTEXTS, assert_same, score

from lm_eval_causal import Scorer
from lm_eval_causal.backends.served.schedule import Schedule

PROMPTS = [[10 + row] * 80 for row in range(10)]
ANSWERS = [[100 + row] * 6 for row in range(10)]


@pytest.mark.parametrize(
    "options",
    [
        {"contexts": CONTEXTS, "attribute": "passages", "chat": True},
        {"max_new_tokens": 12, "stop": list("abcdefghijklmnopqrstuvwxyz"), "baseline": "template", "chat": True},
    ],
    ids=["attribution", "stop strings"],
)
def test_records_equal_those_in_process(server, tiny_folder, options, caplog):
    assert_same(
        score(Scorer.from_server(server.address), **options), score(Scorer.from_pretrained(tiny_folder), **options)
    )
    assert "prefix cache" not in caplog.text


def test_a_prompt_is_computed_once_for_all_its_answers(server):
    scorer = Scorer.from_server(server.address + "/v1/completions")
    server.computed = 0
    scorer.token_logprobs(PROMPTS, ANSWERS)
    assert server.computed <= 1.2 * (10 * 80 + 100 * 6)


def test_no_answer_goes_out_before_its_prompt_is_cached(serve):
    def arrives(path, body):
        if (prompt := body["input_ids"][:80]) in PROMPTS:
            uncached.extend([prompt] * (not any(list(ids[:80]) == prompt for ids in server.cache.copy())))

    server, uncached = serve(), []
    scorer, server.before = Scorer.from_server(server.address), arrives
    scorer.token_logprobs(PROMPTS, ANSWERS)
    assert sorted(uncached) == PROMPTS


@pytest.mark.parametrize(("options", "limit"), [({}, 64), ({"num_concurrent": 5}, 5)])
def test_as_many_requests_are_in_flight_as_the_limit_allows(serve, options, limit):
    def hold(path, body):
        """Until the limit is reached, which takes questions from many pools."""
        if "return_logprob" not in body:
            flying.append(body)
            most.append(len(flying))
            if len(flying) == limit:
                full.set()
            full.wait(30)
            flying.pop()

    server, flying, most, full = serve(), [], [], threading.Event()
    scorer, server.before = Scorer.from_server(server.address, **options), hold
    scorer.score([f"Q{number}" for number in range(70)], pool_size=2, max_new_tokens=1, progress=False)
    assert max(most) == limit


def test_replicas_share_the_prompts_and_each_prompt_stays_on_one(serve, tiny_folder):
    servers = serve("sglang"), serve("vllm")
    scorer = Scorer.from_server([server.address for server in servers])
    found = scorer.token_logprobs(PROMPTS, ANSWERS[:3])
    assert found[2] == pytest.approx(
        Scorer.from_pretrained(tiny_folder).token_logprobs(PROMPTS, ANSWERS[2:3])[0], abs=1e-3
    )
    first, second = ({ids[0] for ids in server.cache if list(ids[:80]) in PROMPTS} for server in servers)
    assert (len(first), len(second), first & second) == (5, 5, set())


def test_sampling_repeats_with_its_seed_or_says_that_it_will_not(serve, caplog):
    scorer, sampled = Scorer.from_server(serve("vllm").address), {"gen_kwargs": {"temperature": 0.9}}
    first, again, other = ([one.answer_ids for one in score(scorer, seed=seed, **sampled)] for seed in (1, 1, 2))
    assert first == again != other
    assert "takes no seed" not in caplog.text
    score(Scorer.from_server(serve("sglang").address), **sampled)
    assert "--enable-deterministic-inference" in caplog.text


@given(st.lists(st.lists(st.sampled_from([(1,) * 32, (2,) * 32, (3,)]), min_size=1, max_size=3)), st.integers(1, 5))
def test_a_schedule_sends_every_call_once(pieces, limit):
    prompts, sent = [sum(parts, ()) for parts in pieces], []
    schedule = Schedule(prompts, [0] * len(prompts))
    while wave := schedule.take(limit):
        sent += wave
        for index in wave:
            schedule.finish(index)
    assert sorted(sent) == list(range(len(prompts)))
