"""Stored runs with invented log-probabilities, which go through the real metrics, summary and store."""

import itertools

import numpy as np
from metrics_by_hand import record_of

from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.core.description import RunDescription
from lm_eval_causal.core.pools import Pools
from lm_eval_causal.core.records import FORMAT_VERSION, Record
from lm_eval_causal.core.settings import Settings
from lm_eval_causal.metrics.flags import count_answers
from lm_eval_causal.metrics.reference.overlap import overlap
from lm_eval_causal.metrics.summary import Layout, summarize
from lm_eval_causal.scoring.job import make_signature
from lm_eval_causal.store.files import write_json, write_jsonl
from lm_eval_causal.store.folders import save

_clock = itertools.count(1)
_LETTERS = np.array(list("etaoinshrdlucmfwypvbg"))
_rng = np.random.default_rng(0)
WORDS = [" " + "".join(_rng.choice(_LETTERS, _rng.integers(2, 9))) for _ in range(5000)]


def record(number, *, seed=0, lift=2.0, length=None, pool=5, texts=None, baseline=None, references=False, **fields):
    """Document `number`. `lift` is about the bits a token that its question adds."""
    rng = np.random.default_rng([seed, number])
    length = len(texts) if texts is not None else int(rng.integers(8, 30)) if length is None else length
    own, own_index = -rng.exponential(1.0, length), number % pool
    matrix = np.minimum(own - rng.normal(lift / 2, 1.0, (pool, length)), -0.001)
    matrix[own_index] = own
    without = np.minimum(own - rng.normal(lift, 2.0, length), -0.001) if baseline is None else np.full(length, baseline)
    ids = rng.integers(0, len(WORDS), length).tolist()
    texts = [WORDS[index] for index in ids] if texts is None else texts
    values = {
        "id": str(number),
        "question": f"What about item {number}?",
        "answer": "".join(texts),
        "answer_ids": ids,
        "token_texts": texts,
        "pool_ids": [f"q{index}" for index in range(pool)],
        "pool_others": [index for index in range(pool) if index != own_index],
    }
    if references is True:
        reference = "".join(text if rng.random() < 0.5 else " other" for text in texts[:12]) or "nothing"
        found = overlap(values["answer"], [reference])
        values["references"] = [reference]
        values["scores"] = {"rougeL": found.rougeL, "chrf": found.chrf, "ter": found.ter}
        values |= {"chrf_stats": list(found.chrf_stats), "ter_stats": list(found.ter_stats)}
    elif references:
        values["references"] = references
    return record_of(matrix, own_index, without, **values | fields)


def records(count=12, **options):
    return [record(number, **options) for number in range(count)]


def about(name, rows, *, task="news", model=None, training=None, given=False, **options):
    pools = Pools(rows[0].pool_ids, len(rows[0].pool_ids), 0)
    signed = make_signature("d1", "p1", pools, Settings(**options), Decoding(), given)
    described = {"name": name, "revision": "abc123", "dtype": "float32", "kind": "decoder-only", "tokenizer": "t"}
    described |= {"vocab_size": 50_000, "context_length": 2048, "prompt_variant": "plain", "chat_template": None}
    return {
        "task": task,
        "answers": "given" if given else "generated",
        "signature": signed,
        "model": described | (model or {}),
        "data": {"source": "news.jsonl", "rows": 1000, "whole": True, "num_docs": 500, "limit": None},
        "date": next(_clock),
        "training": training,
    }


def store(folder, name, rows, *, reported=None, **options):
    """As `score` writes a run. `reported` overrides keys of its table."""
    names = dict.fromkeys(row.system for row in rows if row.system)
    systems = {system: summarize([[row] for row in rows if row.system == system], Layout()) for system in names}
    table = summarize([[row] for row in rows], Layout()) | (reported or {})
    described = RunDescription.from_dict(about(name, rows, **options))
    save(folder, described, {"metrics": table, "systems": systems}, map(Record.to_dict, rows))
    return folder


def store_as_harness(folder, name, rows, *, samples=True, counts=True, layout=None, **options):
    described = about(name, rows, **options) | {"format_version": FORMAT_VERSION if counts else 2, "filter": "none"}
    if counts:
        described["counts"] = count_answers([[row] for row in rows])
    task, time = described["task"], "2026-01-01T00-00-00.000000"
    table = summarize([[row] for row in rows], layout or Layout())
    results = {
        "configs": {task: {"metadata": {"causal_run": described}}},
        "n-samples": {task: {"effective": table.pop("documents")}},
        "results": {task: {f"{key},none": value for key, value in table.items()}},
    }
    write_json(folder / f"results_{time}.json", results)
    if samples:
        lines = [{**row.to_dict(), "doc_id": index, "filter": "none"} for index, row in enumerate(rows)]
        write_jsonl(folder / f"samples_{task}_{time}.jsonl", lines)
    return folder
