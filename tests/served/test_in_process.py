"""The engine of vllm-causal, with vLLM's outputs made by the stand-in. test_real_servers.py runs the real one."""

from importlib.util import find_spec
from types import SimpleNamespace

import pytest
from served.comparing import CONTEXTS, assert_same, score

from lm_eval_causal import CausalError, Scorer
from lm_eval_causal.backends.served.calls import ModelCard
from lm_eval_causal.backends.served.in_process import InProcessEngine
from lm_eval_causal.backends.served.loading import attach
from lm_eval_causal.backends.served.vllm import SETTINGS


def output(server, ids, settings):
    if "prompt_logprobs" not in settings:
        written, reason, matched = server.write(ids, settings["max_tokens"], settings, "seed")
        one = SimpleNamespace(token_ids=written, finish_reason=reason, stop_reason=matched)
        return SimpleNamespace(prompt_token_ids=ids, outputs=[one])
    entries, cached = server.prompt_logprobs(ids, settings)
    entries = [one and {int(token): SimpleNamespace(**value) for token, value in one.items()} for one in entries]
    return SimpleNamespace(prompt_token_ids=ids, prompt_logprobs=entries, num_cached_tokens=cached)


@pytest.mark.parametrize("reloads", [False, True])
def test_records_equal_those_of_transformers(serve, tiny_folder, reloads):
    def generate(requests, settings):
        uses.append(len(requests))
        return [output(server, *request) for request in zip(requests, settings, strict=True)]

    server, uses, options = serve("vllm"), [], {"contexts": CONTEXTS, "attribute": "passages"}
    card = ModelCard("vLLM", "tiny", tiny_folder, tiny_folder, 1023, SETTINGS, "")
    scorer = Scorer.from_backend(*attach(InProcessEngine(card, generate, reloads)))
    uses.clear()
    assert_same(score(scorer, **options), score(Scorer.from_pretrained(tiny_folder), **options))
    assert (len(uses) == 2) == reloads  # one to generate and one to score


@pytest.mark.skipif(find_spec("vllm") is not None, reason="vLLM is installed")
def test_without_vllm_there_is_a_message(evaluate):
    with pytest.raises(CausalError, match="needs vLLM in this environment"):
        evaluate(model="vllm-causal")
