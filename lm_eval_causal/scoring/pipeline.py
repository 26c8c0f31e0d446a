"""The pipeline: a job's items become requests, a back end answers them, and the metrics make records of that."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from lm_eval_causal.backends.base import Backend, GenerateRequest, Ids, NotFinite, ScoreRequest
from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.core.description import RunDescription
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.core.questions import Question
from lm_eval_causal.core.records import Floats, Record
from lm_eval_causal.metrics.base import Case, Metric
from lm_eval_causal.metrics.reference.overlap import add_overlap
from lm_eval_causal.metrics.registry import METRICS
from lm_eval_causal.prompts.codec import Codec
from lm_eval_causal.prompts.stopping import StopRule
from lm_eval_causal.scoring.cache import Cache, Request, cached
from lm_eval_causal.scoring.format1_cache import format1_entry
from lm_eval_causal.scoring.job import Item, Job
from lm_eval_causal.scoring.prompting import Prepared, Prompter

log = logging.getLogger(__name__)

_PROGRESS = "{l_bar}{bar}| {n:.0f}/{total} answers [{elapsed}<{remaining}]"


@dataclass(frozen=True)
class Scored:
    record: Record
    prompt: str
    response: str  # the record's answer with the spaces around it, as a harness filter expects


@dataclass
class _Answer:
    prepared: Prepared
    ids: Ids | None  # None until it is generated
    text: str


class Pipeline:
    """One job under one model."""

    def __init__(self, backend: Backend, codec: Codec, job: Job, cache: Cache | None = None) -> None:
        self._backend, self._codec, self._job, self._cache = backend, codec, job, cache
        self._prompter = Prompter(codec, job)
        self._start = codec.info.decoder_start

    def describe(self) -> RunDescription:
        job, codec = self._job, self._codec
        baseline = self._prompter.baseline(job.questions[job.pools.order[0]])
        model = replace(codec.describe(job.prompt_variant), baseline_ids=list(baseline.ids))
        model = replace(model, think_end_token=job.decoding.think_end)
        return RunDescription(task=job.task, signature=job.signature, model=model, data=job.data)

    def run(self, progress: bool = True, metrics: Sequence[Metric] = METRICS) -> list[Scored]:
        """One result for each item, in order. Every item is checked before any is scored."""
        job, chunks = self._job, list(self._chunks())
        if job.pools.size < job.options.pool_size:
            message = "There are only %d distinct questions, so the pool is all of them, not the %d asked for."
            log.warning(message, job.pools.size, job.options.pool_size)
        for place in (place for chunk in chunks[1:] for place in chunk):
            self._prompter.prepare(job.items[place])
        results: dict[int, Scored] = {}
        self._bar = tqdm(total=len(job.items), desc="Scoring", bar_format=_PROGRESS, disable=not progress)
        with self._bar, self._backend.running():
            for chunk in chunks:
                results.update(zip(chunk, self._run_chunk([job.items[place] for place in chunk], metrics), strict=True))
                self._bar.update(len(results) - self._bar.n)
        ordered = [results[place] for place in range(len(job.items))]
        self._warn([result.record for result in ordered])
        return ordered

    def _chunks(self) -> Iterator[list[int]]:
        """The items' places, in whole pools: as many at a time as keep the back end busy."""
        pools = self._job.pools
        blocks = [pools.block_of(item.question.id) for item in self._job.items]
        step = max(1, self._backend.batch_size // pools.size)
        chunk_of = {block: number // step for number, block in enumerate(sorted(set(blocks)))}
        places = sorted(range(len(blocks)), key=blocks.__getitem__)
        return (list(chunk) for _, chunk in groupby(places, lambda place: chunk_of[blocks[place]]))

    def _run_chunk(self, items: Sequence[Item], metrics: Sequence[Metric]) -> list[Scored]:
        answers = [_Answer(found, found.given, found.item.answer or "") for found in map(self._prompter.prepare, items)]
        nats: dict[ScoreRequest, Floats] = {}
        for answer in answers:
            if entry := format1_entry(self._cache, self._codec, self._job, answer.prepared):
                answer.ids, answer.text, rows = entry
                nats |= {ScoreRequest(prompt, answer.ids, self._start): row for prompt, row in rows.items()}
        ungenerated = [answer for answer in answers if answer.ids is None]
        self._generate(ungenerated)

        cases = list(map(self._case, answers))
        wanted = [self._requests(answer, case, metrics) for answer, case in zip(answers, cases, strict=True)]
        owners = {
            request: case.record.id
            for case, by_metric in zip(cases, wanted, strict=True)
            for request in (request for groups in by_metric for group in groups.values() for request in group)
            if request.answer and request not in nats
        }
        nats |= self._compute(self._backend.score, owners, len(answers) - len(ungenerated) / 2)
        for case, by_metric in zip(cases, wanted, strict=True):
            for metric, groups in zip(metrics, by_metric, strict=True):
                bits = {
                    name: np.array([nats.get(r, ()) for r in group]) / math.log(2) for name, group in groups.items()
                }
                for name, value in metric.compute(case, bits).items():
                    setattr(case.record, name, value)
        return [Scored(case.record, a.prepared.own.text, a.text) for case, a in zip(cases, answers, strict=True)]

    def _generate(self, answers: Sequence[_Answer]) -> None:
        decoding = self._job.decoding
        stop = StopRule(self._codec.tokenizer, self._codec.eos_ids, decoding)
        items = [answer.prepared.item for answer in answers]
        requests = [
            GenerateRequest(answer.prepared.own.ids, _seed(decoding, item), self._start)
            for answer, item in zip(answers, items, strict=True)
        ]
        owners = {request: item.id for request, item in zip(requests, items, strict=True)}
        settings = asdict(replace(decoding, seed=0)), sorted(stop.eos_ids)
        generated = self._compute(
            lambda some: self._backend.generate(some, decoding, stop), owners, len(items) / 2, settings
        )
        for answer, request in zip(answers, requests, strict=True):
            ids, answer.text = stop.trim(generated[request].tolist())
            answer.ids = tuple(ids)

    def _compute(
        self,
        compute: Callable[[Sequence[Request]], Iterator[tuple[int, Any]]],
        owners: dict[Request, str],
        progress: float,
        settings: Any = None,
    ) -> dict[Request, np.ndarray]:
        """`owners` maps each request to its document's id. All together advance the bar by `progress`."""
        requests, results = list(owners), {}
        try:
            with closing(cached(self._cache, compute, requests, settings)) as finished:
                for index, result in finished:
                    if not np.isfinite(result).all():
                        raise NotFinite(index)
                    results[requests[index]] = np.asarray(result)
                    self._bar.update(0.999 * progress / len(requests))  # rounding must not run past the total
        except NotFinite as error:
            raise NotFinite(error.index, f"document {owners[requests[error.index]]!r}") from None
        return results

    def _case(self, answer: _Answer) -> Case:
        prepared, item, ids = answer.prepared, answer.prepared.item, answer.ids or ()
        question, context = item.question.shown()
        labels: dict[str, Any] = {"cluster": fingerprint(context or question), **item.labels}
        record = Record(
            id=item.id,
            question=question,
            context=context,
            answer=answer.text.strip() if item.answer is None else item.answer,
            answer_ids=list(ids),
            token_texts=self._codec.token_texts(ids),
            pool_ids=prepared.pool_ids,
            own_index=prepared.own_index,
            truncated_prompt=prepared.own.truncated,
            repeat=item.repeat,
            **labels,
        )
        if item.references is not None:
            add_overlap(record, record.answer, item.references, self._job.chinese)
        pool = [prompt.question for prompt in prepared.pool]
        return Case(record, prepared.own.question, pool, prepared.baseline.question)

    def _requests(self, answer: _Answer, case: Case, metrics: Sequence[Metric]) -> list[dict[str, list[ScoreRequest]]]:
        """For each metric, the requests of each group of prompts that it asks for."""
        ids = answer.ids or ()
        known = {prompt.question: prompt for prompt in (*answer.prepared.pool, answer.prepared.baseline)}

        def request(question: Question) -> ScoreRequest:
            return ScoreRequest(
                (known.get(question) or self._prompter.prompt(question, len(ids))).ids, ids, self._start
            )

        return [{name: list(map(request, group)) for name, group in metric.prompts(case).items()} for metric in metrics]

    def _warn(self, records: Sequence[Record]) -> None:
        if cut := sum(record.truncated_prompt for record in records):
            log.warning("%d of %d prompts were too long, and lost the end of their body.", cut, len(records))
        tokens = sum(record.answer_tokens for record in records)
        surprise = -sum(record.logp_without_question_bits or 0 for record in records) / max(1, tokens)
        uniform = math.log2(self._codec.info.embedding_size)
        if surprise > uniform:
            log.warning(
                "The baseline predicts worse than uniform guessing (%.1f against %.1f bits a token), "
                "so QACI is inflated.%s",
                *(surprise, uniform, " Try baseline=template." if self._job.options.baseline == "none" else ""),
            )


def _seed(decoding: Decoding, item: Item) -> int:
    """Each sampled answer has a random stream of its own, so that it does not depend on its neighbours."""
    return decoding.samples * int(fingerprint(decoding.seed, item.question.id, item.draw, item.repeat, digits=15), 16)
