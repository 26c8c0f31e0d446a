"""A plan carried out block by block: prompts, answers, log-probabilities, records."""

from __future__ import annotations

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from tqdm.auto import tqdm

from lm_eval_causal.backends.hf.allocator import release_pages
from lm_eval_causal.backends.hf.backend import Engine, Runner
from lm_eval_causal.backends.hf.generation import check_settings
from lm_eval_causal.backends.hf.head import NotFinite
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.plan import Cache, Item, Plan, question_and_context
from lm_eval_causal.core.pools import fingerprint
from lm_eval_causal.core.records import FORMAT_VERSION, Record
from lm_eval_causal.metrics import causal as metrics
from lm_eval_causal.prompts.stopping import StopRule
from lm_eval_causal.prompts.truncation import Prompt, blank, fit

log = logging.getLogger(__name__)

_GENERATED_TOGETHER = 10  # prompts: smaller pools join their neighbours, or generation would go unbatched


@dataclass
class Answer:
    """One item on its way through. `ids`, `text` and `nats` are what a cache keeps."""

    item: Item
    prompt: Prompt
    pool: list[str]
    key: str
    ids: list[int] | None = None
    text: str = ""
    nats: Any = None  # (M + 1, T): the pool's rows, then the baseline's


@dataclass(frozen=True)
class Block:
    prompts: list[list[int]]  # the pool's, then the baseline
    answers: list[Answer]


@dataclass(frozen=True)
class Scored:
    record: Record
    prompt: str
    response: str  # the record's answer with the spaces around it, as a harness filter expects


def score_items(
    engine: Engine, plan: Plan, items: Sequence[Item], cache: Cache | None = None, progress: bool = True
) -> list[Scored]:
    """One result for each item, in order. Each block is cached as soon as it is done."""
    builder = BlockBuilder(engine, plan, items)
    places = defaultdict(list)
    for place, item in enumerate(items):
        places[plan.pools.block_of(item.question)].append(place)
    numbers, step = sorted(places), max(1, _GENERATED_TOGETHER // max(1, plan.pools.size))
    results: dict[int, Scored] = {}
    bar = tqdm(total=len(items), desc="Scoring", unit="answer", disable=not progress)
    with bar, engine.running() as runner:
        for start in range(0, len(numbers), step):
            blocks = {n: builder.build(n, [items[place] for place in places[n]]) for n in numbers[start : start + step]}
            answers = [answer for block in blocks.values() for answer in block.answers]
            if cache is not None:
                for answer in answers:
                    vars(answer).update(cache.get(answer.key) or {})
            _generate(engine, runner, plan, [answer for answer in answers if answer.ids is None])
            for number, block in blocks.items():
                _score(runner, block, cache)
                results.update(zip(places[number], (_result(engine, plan, a) for a in block.answers), strict=True))
                bar.update(len(block.answers))
            release_pages()
    ordered = [results[place] for place in range(len(items))]
    _warn(engine, plan, [result.record for result in ordered])
    return ordered


class BlockBuilder:
    """Checks what it can before any work is done, and turns a block's text into ids."""

    def __init__(self, engine: Engine, plan: Plan, items: Sequence[Item]) -> None:
        self.codec, self.plan = engine.codec, plan
        self.context = engine.context_length
        if plan.pools.size < plan.options.pool_size:
            log.warning(
                "There are only %d distinct questions, so the pool is all of them, not the %d asked for.",
                *(plan.pools.size, plan.options.pool_size),
            )
        room = getattr(engine.model.config, "max_position_embeddings", None) if self.codec.seq2seq else self.context
        if plan.decoding:
            check_settings(plan.decoding)
            lengths = [("The length limit for answers is", plan.decoding.max_new_tokens)]
        else:
            lengths = [
                (f"The answer of {i.id!r} has", len(self.codec.encode_answer(i.answer or "", ""))) for i in items
            ]
        for what, length in lengths:
            if room and length + 1 >= room:
                raise InputError(
                    f"{what} {length:,} tokens, which leaves no room in the model's {room:,}. "
                    "Shorten it, or use a model with a longer context."
                )
        self.baseline = baseline_ids(engine, plan)

    def build(self, number: int, items: Sequence[Item]) -> Block:
        plan, pool = self.plan, self.plan.pools.members(number)
        prompts = self._prompts(pool, items, plan.decoding.max_new_tokens if plan.decoding else 0)
        given: list[Any] = [None] * len(items)
        if plan.decoding is None:
            given = [self.codec.encode_answer(item.answer or "", prompts[item.question].text) for item in items]
            prompts = self._prompts(pool, items, max(map(len, given)), prompts)
        ids = [*(prompts[question].ids for question in pool), self.baseline]
        decoding = plan.decoding and (asdict(plan.decoding), sorted(self.codec.eos_ids))
        shared = fingerprint(FORMAT_VERSION, ids, asdict(plan.options), decoding, digits=32)
        answers = []
        for item, answer_ids in zip(items, given, strict=True):
            key = fingerprint(shared, item.question, item.answer, answer_ids, item.repeat, item.draw, digits=32)
            answers.append(Answer(item, prompts[item.question], pool, key, answer_ids, item.answer or ""))
        return Block(ids, answers)

    def _prompts(
        self, pool: list[str], items: Sequence[Item], answer_tokens: int, known: dict[str, Prompt] | None = None
    ) -> dict[str, Prompt]:
        room = self.context and self.context - (0 if self.codec.seq2seq else answer_tokens)
        limit = min(filter(None, (room, self.plan.options.max_prompt_tokens)), default=None)
        names = {item.question: f"document {item.id!r}" for item in items}
        prompts = {q: prompt for q, prompt in (known or {}).items() if not limit or len(prompt.ids) <= limit}
        for question in set(pool) - set(prompts):
            render, where = partial(self.plan.render, question), names.get(question, "a question in the pool")
            prompts[question] = fit(self.codec, render, self.plan.questions[question], limit, where)
        return prompts


def baseline_ids(engine: Engine, plan: Plan) -> list[int]:
    if plan.options.baseline == "none" or not plan.pools.order:
        return engine.codec.baseline_ids
    question = plan.pools.order[0]
    try:
        return engine.codec.encode_prompt(plan.render(question, blank(plan.questions[question])))
    except Exception as error:  # a task's own template or function may fail in any way
        raise InputError(f"The prompt cannot be built with empty fields ({error!r}). Use baseline=none.") from error


def _generate(engine: Engine, runner: Runner, plan: Plan, answers: Sequence[Answer]) -> None:
    if plan.decoding is None or not answers:
        return
    ending = StopRule(engine.tokenizer, engine.codec.eos_ids, plan.decoding)
    draws = [(plan.decoding.seed, a.item.question, a.item.draw, a.item.repeat) for a in answers]
    seeds = [int(fingerprint(*draw, digits=15), 16) for draw in draws]
    try:
        generated = runner.generate([answer.prompt.ids for answer in answers], seeds, plan.decoding, ending)
    except NotFinite as error:
        raise NotFinite(error.index, f"document {answers[error.index].item.id!r}") from None
    for answer, ids in zip(answers, generated, strict=True):
        answer.ids, answer.text = ending.trim(ids)


def _score(runner: Runner, block: Block, cache: Cache | None) -> None:
    answers = [answer for answer in block.answers if answer.nats is None]
    try:
        matrices = runner.logprobs(block.prompts, [answer.ids or [] for answer in answers])
    except NotFinite as error:
        raise NotFinite(error.index, f"document {answers[error.index].item.id!r}") from None
    for answer, matrix in zip(answers, matrices, strict=True):
        answer.nats = matrix
    if cache is not None and answers:
        cache.update({a.key: {"ids": a.ids, "text": a.text, "nats": a.nats.tolist()} for a in answers})


def _result(engine: Engine, plan: Plan, answer: Answer) -> Scored:
    item, ids, bits = answer.item, answer.ids or [], metrics.to_bits(answer.nats)
    question, context = question_and_context(plan.questions[item.question])
    scored = bits[:-1], answer.pool.index(item.question), bits[-1]
    values: dict[str, Any] = {key: trace.tolist() for key, trace in metrics.traces(*scored).items()}
    values |= metrics.scalars(*scored)
    record = Record(
        id=item.id,
        question=question,
        context=context,
        answer=answer.text.strip() if item.answer is None else item.answer,
        answer_ids=ids,
        token_texts=engine.codec.token_texts(ids),
        pool_ids=answer.pool,
        pool_logprobs_bits=scored[0],
        own_index=scored[1],
        baseline_logprobs_bits=scored[2],
        truncated_prompt=answer.prompt.truncated,
        repeat=item.repeat,
        **values,
    )
    return Scored(record, answer.prompt.text, answer.text)


def _warn(engine: Engine, plan: Plan, records: Sequence[Record]) -> None:
    if cut := sum(record.truncated_prompt for record in records):
        log.warning("%d of %d prompts were too long, and lost the end of their body.", cut, len(records))
    tokens = sum(record.answer_tokens for record in records)
    surprise = -sum(record.logp_without_question_bits or 0 for record in records) / max(1, tokens)
    uniform = math.log2(engine.model.get_input_embeddings().num_embeddings)
    if surprise > uniform:
        log.warning(
            "The baseline predicts worse than uniform guessing (%.1f against %.1f bits a token): QACI is inflated.%s",
            *(surprise, uniform, " Try baseline=template." if plan.options.baseline == "none" else ""),
        )
