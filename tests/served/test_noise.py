"""A server whose values vary with its batches, as with FP8 or experts, is still one model, and no other."""

import numpy as np
import pytest
from tiny import tiny_model

from lm_eval_causal import CausalError, Scorer
from lm_eval_causal.core.fingerprints import logprobs_agree, noise_between, same_fingerprint

QUESTIONS = [f"What does {number} say?" for number in range(8)]
ANSWERS = [f"It says {'no' * number}." for number in range(8)]
# The spread of every value in nats, and the share of the tokens that another expert moves by about 1.5 more.
NOISES = {"fp8": (0.12, 0), "experts": (0.03, 0.02)}


def noise(generator, count, spread, flips):
    return generator.normal(0, spread, count) + generator.normal(0, 1.5, count) * (generator.random(count) < flips)


def add_noise(server, kind, seed=0, applies=lambda ids: True):
    def score(ids, start):
        values, best, cached = exact(ids, start)
        if applies(ids):
            values = np.minimum(values + noise(generator, len(values), *NOISES[kind]), 0).tolist()
        return values, best, cached

    exact, generator = server.score, np.random.default_rng(seed)
    server.score = score
    return server


def score(scorer):
    return scorer.score(QUESTIONS, ANSWERS, pool_size=2, progress=False)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", NOISES)
def test_noisy_replicas_finish_a_run_and_another_model_ends_it(kind, seed, serve):
    servers = [add_noise(serve(), kind, 2 * seed + replica) for replica in range(2)]
    scorer = Scorer.from_server([server.address for server in servers], num_concurrent=1)
    assert len(score(scorer)) == 8
    servers[1].model = tiny_model(seed=1)
    with pytest.raises(CausalError, match="another model"):
        score(scorer)


@pytest.mark.parametrize("kind", NOISES)
def test_a_later_process_knows_a_noisy_model_and_tells_another_apart(kind, serve):
    first = Scorer.from_server(add_noise(serve(), kind).address, num_concurrent=1)
    score(first)
    sample = first.language_model.backend.sample()
    for seed in (0, 1):
        later = Scorer.from_server(
            add_noise(serve(seed=seed), kind, 5).address, num_concurrent=1
        ).language_model.backend
        assert same_fingerprint(later.fingerprint(), sample["fingerprint"]) == (seed == 0)
        assert later.reproduces(sample) == (seed == 0)


def test_a_load_that_has_passed_by_the_time_of_the_check_ends_no_run(serve, monkeypatch):
    monkeypatch.setattr("lm_eval_causal.backends.served.trial._has_coarse_logits", lambda _: True)
    server = serve()
    scorer = Scorer.from_server(server.address, num_concurrent=1)
    add_noise(server, "fp8", applies=lambda ids: tuple(ids) not in seen and not seen.add(tuple(ids)))
    seen = set(server.cache)
    assert len(score(scorer)) == 8


@pytest.mark.parametrize("kind", NOISES)
def test_measured_noise_passes_and_a_slightly_worse_model_does_not(kind):
    generator = np.random.default_rng(0)
    passes = shifted_passes = 0
    for _ in range(200):
        first, *repeats = (noise(generator, 256, *NOISES[kind]) for _ in range(3))
        measured = max(noise_between(first, repeat) for repeat in repeats)
        one, other = (noise(generator, 300, *NOISES[kind]) for _ in range(2))
        passes += logprobs_agree(one, other, True, noise=measured)
        shifted_passes += logprobs_agree(one, other - 0.3, True, noise=measured)
    assert passes >= 198
    assert shifted_passes == 0
