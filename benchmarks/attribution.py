"""Attribution to passages, beside a plain loop over the same prompts and beside context-cite."""

import json
import math
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.common import SMOL, print_figures, print_table, python, timed
from benchmarks.workloads import Workload, plain_batches
from lm_eval_causal import Record, Scorer
from lm_eval_causal.data.sources import DATA_VARIABLE
from lm_eval_causal.stats.means import mean

PEER_ROWS = 20
PEER_WORDS = 30
QUESTION = "What happened?"


def _attribute(scorer: Scorer, question: str, passages: Sequence[str], answer: str) -> Record:
    options = {"attribute": "passages", "chat": True, "pool_size": 1, "progress": False}
    return scorer.score([question], [answer], contexts=[passages], **options)[0]


def _plain_bits(scorer: Scorer, record: Record, passages: Sequence[str]) -> float:
    turn = [{"role": "user", "content": "\n\n".join([*passages, record.question])}]
    text = scorer.tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True)
    pair = scorer.tokenizer.encode(text, add_special_tokens=False), record.answer_ids
    return float(plain_batches(scorer.model, [pair]).sum()) / math.log(2)


def against_a_loop() -> None:
    scorer = Scorer.from_pretrained(SMOL, device="cpu")
    windows, endings = Workload(SMOL, 130, 32, 0, stride=170).ids(scorer)
    passages = scorer.tokenizer.batch_decode(windows)
    answer = scorer.tokenizer.decode(endings[0])
    ours, record = timed(partial(_attribute, scorer, QUESTION, passages, answer), rounds=2)
    left_out = [passages[:place] + passages[place + 1 :] for place in range(len(passages))]
    contexts = [passages, [], *left_out, *([passage] for passage in passages)]
    loop, bits = timed(lambda: np.array([_plain_bits(scorer, record, kept) for kept in contexts]), rounds=2)
    np.testing.assert_allclose(record.source_effects, bits[0] - bits[2:12], atol=0.01)
    np.testing.assert_allclose(record.source_alone_effects, bits[12:] - bits[1], atol=0.01)
    found = f"{loop / ours:.2f} times as fast ({ours:.1f} s against {loop:.1f})"
    print_figures({"Attribution, against a plain loop": found})


def against_context_cite(peer: str | None) -> None:
    if peer is None:
        return
    with (Path(os.environ[DATA_VARIABLE]) / "grounding/hotpotqa.jsonl").open(encoding="utf-8") as file:
        rows = [json.loads(line) for line in file][:PEER_ROWS]
    asked = [(row["question"], [" ".join(text.split()[:PEER_WORDS]) for text in row["contexts"]]) for row in rows]
    script = str(Path(__file__).with_name("context_cite_peer.py"))
    theirs = json.loads(python(script, SMOL, json.dumps(asked), executable=peer).output)

    scorer = Scorer.from_pretrained(SMOL, device="cpu")
    seconds = 0.0
    drops = []
    for (question, passages), result in zip(asked, theirs, strict=True):
        took, record = timed(partial(_attribute, scorer, question, passages, result["answer"]))
        seconds += took
        necessity = np.array(record.source_effects)
        scores = np.array(result["scores"]), necessity, necessity + record.source_alone_effects
        removed = [frozenset(np.argsort(-one, kind="stable")[:top].tolist()) for one in scores for top in (1, 3)]
        left = {gone: [text for place, text in enumerate(passages) if place not in gone] for gone in removed}
        bits = {gone: _plain_bits(scorer, record, kept) for gone, kept in left.items()}
        drops.append([record.logp_with_question_bits - bits[gone] for gone in removed])

    by_method = np.array(drops).T.reshape(3, 2, -1)
    names = "context-cite", "`source_effects`", "the sum of both effects, as for `top_source`"

    def cell(method: int, top: int) -> str:
        shown = f"{by_method[method, top].mean():.1f}"
        if method == 0:
            return shown
        gain = mean((by_method[method, top] - by_method[0, top]).tolist())
        return f"{shown} ({gain.lo:+.1f} to {gain.hi:+.1f})"

    header = ["Sources ranked by", "Bits lost without the top 1", "Without the top 3"]
    print_table(header, [[name, cell(method, 0), cell(method, 1)] for method, name in enumerate(names)])
    their_seconds = sum(result["seconds"] for result in theirs)
    found = f"{seconds / their_seconds:.2f} ({seconds:.0f} s against {their_seconds:.0f})"
    print_figures({"Attribution, share of context-cite's time": found})
