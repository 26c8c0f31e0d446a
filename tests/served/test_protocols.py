"""What we send and how we read it, against the real servers' recorded replies."""

import json

import pytest
from served.record import ANSWER, CALLS, MODEL, PROMPT
from served.stand_in import RECORDED
from tiny import forward_logprobs
from transformers import AutoModelForCausalLM

from lm_eval_causal.backends.served.discovery import discover


@pytest.fixture(params=RECORDED)
def recorded(request):
    return RECORDED[request.param]


def read(recorded, name):
    return discover("", recorded.get, None).read(CALLS[name], recorded[name]["reply"])


@pytest.fixture(scope="module")
def plain_pass():
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
    return forward_logprobs(model, [list(PROMPT)], list(ANSWER))[0]


@pytest.mark.parametrize("name", CALLS)
def test_we_send_what_the_real_server_answered(recorded, name):
    path, body = discover("", recorded.get, None).request(CALLS[name])
    assert (path, json.loads(json.dumps(body))) == (recorded[name]["path"], recorded[name]["request"])


def test_the_values_are_those_of_a_plain_forward_pass(recorded, plain_pass):
    assert read(recorded, "plain").logprobs == pytest.approx(plain_pass, abs=1e-4)
    assert read(recorded, "reused").logprobs == pytest.approx(plain_pass, abs=1e-4)
    assert read(recorded, "best").best_logprobs[0] == pytest.approx(plain_pass[0], abs=1e-4)  # " Paris"


def test_the_three_ways_in_which_an_answer_ends(recorded):
    found = [read(recorded, name)[:2] for name in ("length", "end token", "stop string")]
    assert found == [((7042, 30, 7042), False), ((7042, 30), True), ((7042, 30), False)]
