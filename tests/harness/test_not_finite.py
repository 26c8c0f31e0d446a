"""A checkpoint that outputs NaN is an error through every way in, and nothing of it is cached."""

import math
import pickle
import sqlite3

import pytest
import torch
from harness.tasks import choice_task, metrics, task
from simulated_gpu import simulate_gpu
from tiny import last_tokens, tiny_model, tiny_tokenizer

from lm_eval_causal import Scorer
from lm_eval_causal.backends.base import NotFinite
from lm_eval_causal.core.hashing import cache_keys
from lm_eval_causal.scoring.cache import cached

ROLLING = {key: value for key, value in choice_task().items() if key != "doc_to_choice"} | {
    "output_type": "loglikelihood_rolling",
    "doc_to_target": "ask",
    "metric_list": [{"metric": "bits_per_byte"}],
}
TASKS = {"stock choices": [choice_task(metric_list=metrics("acc"))], "stock perplexity": [ROLLING]}
TASKS |= {"stock generation": [task()], "ours": []}


def broken(name="llama", value=math.nan):
    """One row of the head is enough, since it enters every normaliser."""
    model = tiny_model(name)
    if name == "bart":  # which adds this after its head
        model.final_logits_bias[0, 200] = value
    else:
        model.get_output_embeddings().weight.data[200] = value
    return model


def stored_values(folder):
    (path,) = folder.glob("*.db")
    with sqlite3.connect(path) as database:
        tables = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        return [row for name in tables for row in database.execute(f'SELECT value FROM "{name}"')]


@pytest.mark.parametrize(("name", "on_gpu"), [("llama", False), ("llama", True), ("bart", False)])
@pytest.mark.parametrize("kind", TASKS)
def test_hf_causal_refuses_it_and_caches_nothing(kind, name, on_gpu, evaluate, tmp_path, monkeypatch):
    if on_gpu:  # where the harness's own code scores its tasks
        simulate_gpu(monkeypatch)
    broken(name).save_pretrained(tmp_path / "model")
    tiny_tokenizer().save_pretrained(tmp_path / "model")
    with pytest.raises(NotFinite):
        evaluate(*TASKS[kind], model_args={"pretrained": str(tmp_path / "model")}, use_cache=str(tmp_path / "cache"))
    assert stored_values(tmp_path) == []


@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize("name", ["llama", "bloom", "t5"])
def test_scorer_refuses_it_in_every_kind_of_work(name, value):
    model = broken(name, value)
    scorer = Scorer(model, tiny_tokenizer())
    work = [
        lambda: scorer.token_logprobs([[5, 6]], [[7]]),
        lambda: scorer.score(["Why?"], ["So."]),
        lambda: scorer.score(["Why?"], max_new_tokens=2),
        lambda: scorer.score(["Why?"], max_new_tokens=2, gen_kwargs={"num_beams": 2}),
    ]
    for attempt in work if name == "t5" else [*work, lambda: last_tokens(model, [[5, 6]])]:
        with pytest.raises(NotFinite):
            attempt()


def test_a_token_that_the_model_rules_out_is_an_error_only_where_it_is_scored():
    model = tiny_model()
    model.lm_head.register_forward_hook(lambda _, __, logits: logits.index_fill(-1, torch.tensor([200]), -math.inf))
    scorer = Scorer(model, tiny_tokenizer())
    assert last_tokens(model, [[5, 6]])[1][0, 200] == -math.inf
    assert scorer.score(["Why?"], max_new_tokens=3, gen_kwargs={"num_beams": 2})[0].answer_ids
    with pytest.raises(NotFinite) as error:
        scorer.token_logprobs([[5], [6]], [[7], [8], [200]])
    assert error.value.index == 2


def test_a_nan_that_an_earlier_release_cached_is_never_used(evaluate, tmp_path):
    requests = [((5,), (6,))]
    cache = {cache_keys(requests, None)[0]: [math.nan]}
    assert list(cached(cache, lambda _: iter([(0, [-1.0])]), requests)) == [(0, [-1.0])]

    evaluate(*TASKS["stock choices"], use_cache=str(tmp_path / "cache"))
    with sqlite3.connect(next(tmp_path.glob("*.db"))) as database:
        ((table,),) = database.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE '%harness%'")
        database.execute(f'UPDATE "{table}" SET value = ?', [pickle.dumps((math.nan, False))])
    with pytest.raises(NotFinite):
        evaluate(*TASKS["stock choices"], use_cache=str(tmp_path / "cache"))
