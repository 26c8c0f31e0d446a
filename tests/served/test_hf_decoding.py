"""A generating NAME_causal on a server: the stop rule of `hf`, and those of the model's defaults that it can apply."""

import json
import shutil
from pathlib import Path

import pytest
from harness.against_hf import VOWELS, pair, responses, run
from harness_results import about
from served.stand_in import StandIn
from tiny import tiny_tokenizer

from lm_eval_causal.core.description import Signature
from lm_eval_causal.harness.server_model import ServerCausalLM


@pytest.fixture
def serve_with(tiny_folder, tmp_path):
    def start(kind, defaults):
        """A server whose model has these generation defaults. With None, its folder holds only a tokenizer."""
        if defaults is None:
            tiny_tokenizer().save_pretrained(tmp_path)
        else:
            shutil.copytree(tiny_folder, tmp_path, dirs_exist_ok=True)
            Path(tmp_path, "generation_config.json").write_text(json.dumps(defaults))
        servers.append(StandIn(kind, str(tmp_path)))
        return servers[0]

    servers = []
    yield start
    servers[0].shutdown()
    servers[0].server_close()


def test_the_responses_are_those_of_hf(server):
    stock = pair()[0]
    lm = ServerCausalLM(server.address)
    first = responses(run(stock, "stock"))[0][0][0]
    for until in (VOWELS, [first], ["<pad>"]):
        assert responses(run(lm, "derived", {"until": until})) == responses(run(stock, "stock", {"until": until}))


@pytest.mark.parametrize(
    ("kind", "defaults", "rule", "applied"),
    [
        ("vllm", {"repetition_penalty": 1.05, "top_k": 20}, "hf", {"repetition_penalty": 1.05}),
        ("sglang", {"repetition_penalty": 1.05}, "hf without repetition_penalty", {}),
        ("vllm", {"num_beams": 4}, "hf without num_beams", {}),
        ("vllm", None, "hf without generation_config", None),
    ],
)
def test_the_run_says_which_defaults_were_sent(serve_with, kind, defaults, rule, applied):
    server = serve_with(kind, defaults)
    described = about(run(ServerCausalLM(server.address), "derived"), "mine_causal")
    assert Signature(described["signature"]).parts["decoding_rule"] == rule
    assert described["model"]["generation_defaults"] == applied
    sent = [body.get("sampling_params", body) for _, body in server.requests if body]
    penalties = {one["repetition_penalty"] for one in sent if one.get("stop") == ["#"]}
    assert penalties == {(applied or {}).get("repetition_penalty", 1)}
