"""The scoring pipeline, which all entry points use. `run_job` turns examples into a `Run` of scored answers.

Examples go through it in chunks, and each chunk through three steps:

1. **Choose.** An example with options has them all scored, and the task's rule chooses one as its answer.
2. **Generate.** An example with neither options nor a given answer gets its answer from the model.
3. **Measure.** Each metric names its queries, the back end answers them, and the metric fills in the `Record`.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from lm_eval_causal.backends.base import ScoreRequest
from lm_eval_causal.core.description import RunDescription
from lm_eval_causal.core.examples import Example, Reply
from lm_eval_causal.core.hf_decoding import HFDecoding
from lm_eval_causal.core.progress import progress_bar
from lm_eval_causal.core.questions import Ids
from lm_eval_causal.core.records import Floats, Record, Records, by_document
from lm_eval_causal.grading.parts import after_thinking
from lm_eval_causal.metrics import blind_audit, order, qaci
from lm_eval_causal.metrics.base import Case, Continuation, Metric, Query, store_values
from lm_eval_causal.metrics.reasoning_steps import mark_scored_match
from lm_eval_causal.metrics.registry import keys_of, task_key
from lm_eval_causal.metrics.summary import Layout, summarize
from lm_eval_causal.prompts.answers import encode_protected_answer
from lm_eval_causal.prompts.codec import Codec
from lm_eval_causal.scoring import new_records
from lm_eval_causal.scoring.cache import Cache
from lm_eval_causal.scoring.chunks import chunks
from lm_eval_causal.scoring.heap import release_free_pages
from lm_eval_causal.scoring.job import Job
from lm_eval_causal.scoring.model import LanguageModel
from lm_eval_causal.scoring.notices import warn_about_pools, warn_about_records
from lm_eval_causal.scoring.prompting import Prepared, Prompter
from lm_eval_causal.scoring.requester import GenerationRequests, Requester
from lm_eval_causal.store.legacy.cache import migrate_cache
from lm_eval_causal.store.runs import Run
from lm_eval_causal.text.thinking import Answer

# Limits the memory held by queries that wait to be scored. A metric may ask for hundreds of prompts for one example.
_MOST_WAITING_TOKENS = 1_000_000

# For the progress bar: the assumed share of an example's work that goes to choosing an option, or to generating.
_SHARE_OF_ANSWERING = 0.5


def run_job(
    job: Job, model: LanguageModel, cache: Cache | None = None, progress: bool = True, warn: bool = True
) -> Run:
    """Score every example of a job.

    Args:
        job: What to do.
        model: What to do it with.
        cache: Where finished work is kept, so that an interrupted job goes on from there.
        progress: Whether to show a progress bar.
        warn: Whether to log what is wrong with the answers. A command that prints their findings has no need to.

    Returns:
        A run with one record for each example, in order.
    """
    prompter = Prompter(model, job)
    records, replies = _score_examples(job, model, prompter, cache, progress)
    if warn:
        warn_about_records(records, job, prompter.codec.info)
    table = summarize(by_document(records), Layout.for_records(records, job.settings.final_answer))
    keys = keys_of(table, {name: task_key(name, True) for name in replies[0].grades}, job.metrics)
    return Run.of(_describe(job, prompter), metrics=table, records=records, keys=keys, replies=replies)


def score_records(job: Job, model: LanguageModel, progress: bool = True) -> Records:
    """Like `run_job`, but return only the records. Describing a run hashes the vocabulary, which slows a small job."""
    prompter = Prompter(model, job)
    records, _ = _score_examples(job, model, prompter, None, progress)
    warn_about_records(records, job, prompter.codec.info)
    return records


def _score_examples(
    job: Job, model: LanguageModel, prompter: Prompter, cache: Cache | None, progress: bool
) -> tuple[Records, list[Reply]]:
    generation = GenerationRequests(prompter, job.decoding)
    lengths = _check(job, model, prompter, generation)
    warn_about_pools(job)
    if cache is not None:
        migrate_cache(cache, job, prompter, generation)

    finished: dict[int, tuple[Record, Reply]] = {}
    bar = progress_bar(f"Scoring {job.name}", len(job.examples), "answers", disable=not progress)
    with bar, model.backend.running():
        steps = _Steps(job, model, prompter, generation, Requester(model.backend, cache, bar))
        for indices in chunks(job, model.backend, lengths):
            results = steps.run_chunk([job.examples[index] for index in indices])
            finished.update(zip(indices, results, strict=True))
            bar.n = len(finished)
            release_free_pages()

    records = [finished[index][0] for index in range(len(job.examples))]
    replies = [finished[index][1] for index in range(len(job.examples))]
    unscored = dict.fromkeys(key for record in records for key in record.scores)
    for record in records:  # a check's scores are null for the documents that it was not run on
        record.scores = unscored | record.scores
    return Records(records), replies


def check_job(job: Job, model: LanguageModel) -> None:
    """Raise any error in a job's prompts or settings without running the model. `run_job` does this too."""
    prompter = Prompter(model, job)
    _check(job, model, prompter, GenerationRequests(prompter, job.decoding))


def _check(job: Job, model: LanguageModel, prompter: Prompter, generation: GenerationRequests) -> list[int]:
    """Build the examples' prompts, which raises any error in them.

    Returns:
        For each example, the most tokens that generating its answer takes, or 0 if its answer is not generated.
    """
    if any(example.is_generated for example in job.examples):
        model.backend.check(generation.decoding)
    lengths = []
    for index, example in enumerate(job.examples):
        # Build only the first multiple-choice prompt: long ones are truncated, so only bad settings can cause an error.
        if example.choices and index > 0:
            lengths.append(0)
            continue
        prepared = prompter.prepare(example)
        lengths.append(len(prepared.own.ids) + prepared.room if example.is_generated else 0)
    return lengths


def _describe(job: Job, prompter: Prompter) -> RunDescription:
    codec = prompter.codec
    baseline = prompter.baseline(job.questions[job.pools.order[0]], codec)
    model = codec.describe(job.prompt_variant)
    model = replace(model, baseline_ids=list(baseline.ids), think_end_token=job.decoding.think_end)
    if isinstance(job.decoding, HFDecoding) and "generation_config" not in job.decoding.ignored:
        model = replace(model, generation_defaults=dict(job.decoding.from_model))
    if job.task_prompt_limit and model.context_length is None:
        model = replace(model, context_length=codec.info.trained_length)
    description = RunDescription(task=job.task, signature=job.signature, model=model, data=job.data)
    if job.examples[0].choices:
        description = replace(description, answers="chosen")
    elif all(example.given for example in job.examples):
        description = replace(description, answers="given")
    return replace(description, as_stock=job.as_stock)


class _Asked(NamedTuple):
    """One metric query, converted to the scoring or generation requests that the back end takes."""

    requests: Sequence[ScoreRequest] = ()  # one for a `Query`, or those of an example's options
    example: Example | None = None  # where the query is to answer an example
    prepared: Prepared | None = None  # where the answer is to be generated


_Measurement = tuple[Case, Metric, Mapping[str, Sequence[_Asked]]]


@dataclass
class _Steps:
    """Runs the pipeline's three steps (choose an option, generate, compute metrics) for one job and model."""

    job: Job
    model: LanguageModel
    prompter: Prompter
    generation: GenerationRequests
    requester: Requester
    # The option log-probabilities already computed for this chunk (by `Backend.score_with_best`), kept for reuse.
    _with_best: dict[ScoreRequest, Floats] = field(default_factory=dict)

    def run_chunk(self, examples: Sequence[Example]) -> list[tuple[Record, Reply]]:
        """Answer and score a chunk of examples. Returns each example's `Record` of metrics and the model's reply."""
        records = [new_records.begin(self.job, example) for example in examples]
        choices = self._choose(examples)
        chunk = []
        for example, record, choice in zip(examples, records, choices, strict=True):
            if choice:  # from here on, the chosen option is treated as a given answer
                new_records.add_options(record, choice)
            chunk.append(self.prompter.prepare(example, record.chosen_option or 0))
        answers = self._generate(chunk, _SHARE_OF_ANSWERING)
        replies = []
        for prepared, record, choice, answer in zip(chunk, records, choices, answers, strict=True):
            new_records.add_answer(record, self.job, prepared, answer)
            replies.append(choice or _written_reply(prepared, answer))
        if self.job.final_answers:  # the task's filter decides which final answer the reasoning metrics score
            special_ids = set(self.prompter.codec.vocabulary.special.values())
            for record, reply, match in zip(records, replies, self.job.final_answers(replies), strict=True):
                mark_scored_match(record, reply.text, match, special_ids)
        self._measure(chunk, records, replies)
        return list(zip(records, replies, strict=True))

    def _choose(self, examples: Sequence[Example]) -> list[Reply | None]:
        """Score the options of each multiple-choice example, and return the model's choice. Other examples get None."""
        asked: list[_Asked | None] = []
        owners: dict[ScoreRequest, str] = {}
        for example in examples:
            asked.append(one := self._encode(example) if example.choices else None)
            if one:
                owners |= dict.fromkeys([*one.requests, *self._sharing_requests(example, one.requests)], example.id)
        self._with_best = self.requester.score_with_best(owners, _SHARE_OF_ANSWERING * sum(map(bool, asked)))
        return [one and self._choice(one, self._with_best) for one in asked]

    def _sharing_requests(self, example: Example, options: Sequence[ScoreRequest]) -> Iterator[ScoreRequest]:
        """Yield the requests that metrics will make, and that cost little in one batch with the example's `options`."""
        for metric in (blind_audit, order):
            for changed in metric.sharing_examples(example) if metric in self.job.metrics else ():
                yield from self._encode(changed).requests
        # QACI's baseline has the same few-shot examples. One-token options are all scored, since none is chosen yet.
        has_examples = example.is_own_example is not None and not self.prompter.start
        if has_examples and qaci in self.job.metrics and all(len(option.answer) == 1 for option in options):
            baseline = self.prompter.prepare(example).baseline
            yield from (option._replace(prompt=baseline.ids) for option in options)

    def _generate(self, chunk: Sequence[Prepared], progress_each: float = 0) -> list[Answer]:
        """Return each example's answer: the user-supplied answer or chosen option, or else a newly generated text."""
        unanswered = [prepared for prepared in chunk if prepared.given is None]
        generated = iter(self.requester.generate(unanswered, self.generation, progress_each * len(unanswered)))
        return [next(generated) if prepared.given is None else prepared.given for prepared in chunk]

    def _measure(self, chunk: Sequence[Prepared], records: Sequence[Record], replies: Sequence[Reply]) -> None:
        """Compute every metric for a chunk, batching the model queries of as many examples as fit in memory."""
        waiting: list[_Measurement] = []
        waiting_tokens = 0
        progress = 0.0
        for prepared, record, reply in zip(chunk, records, replies, strict=True):
            pool = [prompt.question for prompt in prepared.pool]
            case = Case(reply, record, self.job.settings, prepared.own.question, pool, prepared.baseline.question)
            case = replace(
                case,
                encode=partial(_encode_continuation, prepared.codec),
                is_seq2seq=prepared.codec.info.seq2seq,
                think_end=self.job.think_end,
            )
            for metric in self.job.metrics:
                groups = metric.queries(case)
                asked = {name: [self._encode(query, prepared) for query in group] for name, group in groups.items()}
                waiting.append((case, metric, asked))
                waiting_tokens += sum(len(one.prefix) for one in chain(*groups.values()) if isinstance(one, Query))
            # Count the tokens of the prompts that metrics modified (cached in `prepared.variants` to encode each once).
            # The pending requests now hold those token ids, so the cached prompts can be dropped.
            waiting_tokens += sum(len(prompt.ids) for prompt in prepared.variants.values())
            prepared.variants.clear()
            progress += 1 - _SHARE_OF_ANSWERING if reply.example.given is None else 1
            if waiting_tokens > _MOST_WAITING_TOKENS or prepared is chunk[-1]:
                self._answer(waiting, progress)
                waiting, waiting_tokens, progress = [], 0, 0.0

    def _answer(self, measurements: Sequence[_Measurement], progress: float) -> None:
        """Have the back end answer the queries, give each metric its results, and store the metric's values."""
        asked = [(case, one) for case, _, groups in measurements for one in chain(*groups.values())]
        owners = {request: case.example.id for case, one in asked for request in one.requests}
        missing = {request: id_ for request, id_ in owners.items() if request.answer and request not in self._with_best}
        if any(one.example and one.requests for _, one in asked):  # one batch, so that all share their prefixes
            scored = self._with_best | self.requester.score_with_best(missing, progress)
        else:
            scored = self._with_best | {
                key: nats[None] for key, nats in self.requester.score(missing, progress).items()
            }
        written = iter(self._generate([one.prepared for _, one in asked if one.prepared]))

        def result(one: _Asked) -> Floats | Reply:
            if one.prepared:
                return _written_reply(one.prepared, next(written))
            if one.example:
                return self._choice(one, scored)
            return scored[one.requests[0]][0] / math.log(2) if one.requests[0].answer else np.empty(0)

        for case, metric, groups in measurements:
            results = {name: list(map(result, group)) for name, group in groups.items()}
            store_values(metric, metric.compute(case, results), case.record)

    def _encode(self, query: Query | Continuation | Example, prepared: Prepared | None = None) -> _Asked:
        if isinstance(query, Query):
            assert prepared
            return _Asked([self.prompter.request(query, prepared)])
        if isinstance(query, Continuation):
            assert prepared
            return _Asked(example=prepared.example, prepared=self.prompter.continuing(query, prepared))
        if query.choices is None:
            return _Asked(example=query, prepared=self.prompter.prepare_alone(query))
        requests = [self.model.encode_option(option) for option in query.choices.queries]
        if edit := query.choices.edit_prompt:
            for index, request in enumerate(requests[: len(query.choices.labels)]):
                requests[index] = request._replace(prompt=edit(index, request.prompt))
        return _Asked(requests, query)

    @staticmethod
    def _choice(asked: _Asked, with_best: Mapping[ScoreRequest, Floats]) -> Reply:
        assert asked.example
        return Reply(asked.example, likelihoods=[new_records.likelihood(with_best[one]) for one in asked.requests])


def _written_reply(prepared: Prepared, answer: Answer) -> Reply:
    prompt = prepared.own.text if prepared.example.is_generated else None
    example = prepared.example
    if example.form and answer.split and answer.split.closing:
        example = replace(example, form=after_thinking(example.form))
    return Reply(example, answer.text, prompt, answer.ending)


def _encode_continuation(codec: Codec, text: str) -> Ids:
    return tuple(encode_protected_answer(codec, text, "", "exact"))
