import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from tiny import forward_logprobs, tiny_model, tiny_tokenizer

from lm_eval_causal import Scorer
from lm_eval_causal.backends.hf.cpu import map_in_threads
from lm_eval_causal.backends.hf.head import Head
from lm_eval_causal.backends.hf.matmul import fast_linears


@pytest.fixture(autouse=True)
def _two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_workers_share_the_threads_and_give_them_back_after_an_error():
    assert list(map_in_threads(lambda item: (item, torch.get_num_threads()), "abc")) == [("a", 1), ("b", 1), ("c", 2)]
    with pytest.raises(ZeroDivisionError):
        list(map_in_threads(lambda item: 1 / item, [1, 0, 2, 3]))
    with ThreadPoolExecutor(1) as later:
        assert later.submit(torch.get_num_threads).result() == torch.get_num_threads() == 2


@pytest.mark.parametrize(("name", "hooked"), [("llama", False), ("t5", False), ("llama", True)])
def test_overlapping_passes_keep_apart_and_a_hooked_model_has_none(monkeypatch, name, hooked):
    model, rng, threads, logprobs = tiny_model(name), np.random.default_rng(0), set(), Head.logprobs
    monkeypatch.setattr(Head, "logprobs", lambda *a, **k: threads.add(threading.get_ident()) or logprobs(*a, **k))
    if hooked:
        model.register_forward_hook(lambda *_: None)
    prompts, answers = ([rng.integers(4, 260, rng.integers(1, 40)).tolist() for _ in range(n)] for n in (60, 3))
    attention = model.config._attn_implementation
    found = Scorer(model, tiny_tokenizer()).token_logprobs(prompts, answers)
    assert len(threads - {threading.get_ident()}) == (0 if hooked else 2)
    assert model.config._attn_implementation == attention
    for matrix, answer in zip(found, answers, strict=True):
        assert matrix == pytest.approx(forward_logprobs(model, prompts, answer), abs=1e-3)


def test_kernel_caches_are_capped_only_while_a_model_runs_and_never_against_the_user(monkeypatch):
    monkeypatch.setenv("LRU_CACHE_CAPACITY", "7")
    monkeypatch.delenv("ONEDNN_PRIMITIVE_CACHE_CAPACITY", raising=False)
    before = dict(os.environ)
    with fast_linears(tiny_model()):
        assert dict(os.environ) == before | {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64"}
    assert dict(os.environ) == before
