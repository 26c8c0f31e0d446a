"""The pipeline. `run_job` is the one way from examples to a `Run`, and every entry point calls it.

Examples go through it in chunks, and each chunk through three steps:

1. **Choose.** An example with options has them all scored, and the task's rule chooses one as its answer.
2. **Generate.** An example with neither options nor a given answer gets its answer from the model.
3. **Measure.** Each metric names its queries, the back end scores them, and the metric fills in the `Record`.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from lm_eval_causal.backends.base import ScoreRequest
from lm_eval_causal.core.description import RunDescription
from lm_eval_causal.core.examples import Example, TextQuery
from lm_eval_causal.core.hf_decoding import HFDecoding
from lm_eval_causal.core.progress import progress_bar
from lm_eval_causal.core.records import Floats, Record
from lm_eval_causal.metrics.base import Case, Metric, Query, store_values
from lm_eval_causal.metrics.reasoning_steps import mark_scored_match
from lm_eval_causal.prompts.thinking import Answer
from lm_eval_causal.scoring import new_records
from lm_eval_causal.scoring.cache import Cache
from lm_eval_causal.scoring.chunks import chunks
from lm_eval_causal.scoring.format1_cache import convert_format1_entries
from lm_eval_causal.scoring.heap import release_free_pages
from lm_eval_causal.scoring.job import Job
from lm_eval_causal.scoring.model import LanguageModel
from lm_eval_causal.scoring.notices import warn_about_pools, warn_about_records
from lm_eval_causal.scoring.prompting import Prepared, Prompter
from lm_eval_causal.scoring.requester import GenerationRequests, Requester
from lm_eval_causal.scoring.summary import Layout, group_repeats, summarize
from lm_eval_causal.store.runs import Exchange, Run

# Limits the memory held by queries that wait to be scored. A metric may ask for hundreds of prompts for one example.
_MOST_WAITING_TOKENS = 1_000_000

# For the progress bar: the share of an example's work that each of the first two steps is taken to be.
_SHARE_OF_CHOOSING = 0.9
_SHARE_OF_GENERATING = 0.5

Requests = Mapping[str, Sequence[ScoreRequest]]  # one metric's queries as token ids, in the groups that it named


def run_job(job: Job, model: LanguageModel, cache: Cache | None = None, progress: bool = True) -> Run:
    """Score every example of a job.

    Args:
        job: What to do.
        model: What to do it with.
        cache: Where finished work is kept, so that an interrupted job goes on from there.
        progress: Whether to show a progress bar.

    Returns:
        A run with one record for each example, in order.
    """
    prompter = Prompter(job.codec(model), job)
    generation = GenerationRequests(prompter, job.decoding)
    lengths = _check(job, model, prompter, generation)
    warn_about_pools(job)
    if cache is not None:
        convert_format1_entries(cache, job, prompter, generation)

    finished: dict[int, tuple[Record, Exchange]] = {}
    bar = progress_bar(f"Scoring {job.name}", len(job.examples), "answers", disable=not progress)
    with bar, model.backend.running():
        steps = _Steps(job, model, prompter, generation, Requester(model.backend, cache, bar))
        for indices in chunks(job, model.backend, lengths):
            results = steps.run_chunk([job.examples[index] for index in indices])
            finished.update(zip(indices, results, strict=True))
            bar.n = len(finished)
            release_free_pages()

    records = [finished[index][0] for index in range(len(job.examples))]
    exchanges = [finished[index][1] for index in range(len(job.examples))]
    warn_about_records(records, job, prompter.codec.info)
    table = summarize(group_repeats(records), Layout.for_records(records, job.settings.final_answer))
    return replace(Run.of(_describe(job, prompter), table, records), exchanges=exchanges)


def check_job(job: Job, model: LanguageModel) -> None:
    """Raise now, without running the model, the errors in a job's prompts and settings. `run_job` does this too."""
    prompter = Prompter(job.codec(model), job)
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
        # A multiple-choice prompt is cut to fit, so only the job's settings can make it fail. One example shows that.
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
    return RunDescription(task=job.task, signature=job.signature, model=model, data=job.data)


@dataclass
class _Measurement:
    """One example's queries, while they wait for the back end."""

    case: Case
    requests_by_metric: list[tuple[Metric, Requests]] = field(default_factory=list)
    prefix_tokens: int = 0  # in all its queries

    def requests(self) -> Iterator[ScoreRequest]:
        """Those that need the model. An empty target has no log-probabilities."""
        for _, groups in self.requests_by_metric:
            for group in groups.values():
                yield from (request for request in group if request.answer)

    def finish(self, nats: Mapping[ScoreRequest, Floats]) -> None:
        """Give each metric its log-probabilities, in bits, and store its values in the record."""
        for metric, groups in self.requests_by_metric:
            bits = {}
            for name, group in groups.items():
                bits[name] = [nats[request] / math.log(2) if request.answer else np.empty(0) for request in group]
            store_values(metric, metric.compute(self.case, bits), self.case.record)


@dataclass(frozen=True)
class _Steps:
    """The three steps, for one job under one model."""

    job: Job
    model: LanguageModel
    prompter: Prompter
    generation: GenerationRequests
    requester: Requester

    def run_chunk(self, examples: Sequence[Example]) -> list[tuple[Record, Exchange]]:
        """Each example's record, and what passed between the prompt and the model."""
        records = [new_records.begin(self.job, example) for example in examples]
        nats: dict[ScoreRequest, Floats] = {}  # all that this chunk has scored, so that no step repeats another's work
        option_responses = self._choose(examples, records, nats)

        chunk = []
        for example, record in zip(examples, records, strict=True):
            if record.chosen_option is None:
                chunk.append(self.prompter.prepare(example))
            else:  # from here on, the chosen option is treated as a given answer
                chunk.append(self.prompter.prepare(example, option=record.chosen_option))
        answers = self._generate(chunk)
        for prepared, record, answer in zip(chunk, records, answers, strict=True):
            new_records.add_answer(record, self.job, prepared, answer)
        self._mark_final_answers(examples, records, [answer.text for answer in answers])
        self._measure(chunk, records, nats)

        exchanges = []
        for index, (prepared, answer) in enumerate(zip(chunk, answers, strict=True)):
            prompt = prepared.own.text if prepared.example.is_generated else None
            exchanges.append(Exchange(prompt, answer.text, option_responses.get(index, ())))
        return list(zip(records, exchanges, strict=True))

    def _choose(
        self, examples: Sequence[Example], records: Sequence[Record], nats: dict[ScoreRequest, Floats]
    ) -> dict[int, list[tuple[float, bool]]]:
        """Score the options, and store them and the choice in each record. Adds what it scored to `nats`.

        The metrics of options, such as the blind audit, ask their queries here too, because those begin with the same
        few-shot examples.
        Returns `Exchange.option_responses`, by the index of each example that has options.
        """
        own_requests: dict[int, list[ScoreRequest]] = {}
        measurements = []
        example_ids: dict[ScoreRequest, str] = {}  # whose each request is, for an error to name
        for index, (example, record) in enumerate(zip(examples, records, strict=True)):
            if example.choices is None:
                continue
            own_requests[index] = [self._encode(query, None) for query in example.choices.queries]
            case = Case(example, record, self.job.settings, example.question)
            measurements.append(self._ask(self.job.option_metrics, case, None))
            example_ids |= dict.fromkeys([*own_requests[index], *measurements[-1].requests()], example.id)

        with_best = self.requester.score_with_best(example_ids, progress=_SHARE_OF_CHOOSING * len(own_requests))
        nats |= {request: of_target for request, (of_target, _of_best_tokens) in with_best.items()}
        responses = {}
        for index, requests in own_requests.items():
            responses[index] = [new_records.likelihood(with_best[request]) for request in requests]
            new_records.add_options(records[index], examples[index], [logprob for logprob, _ in responses[index]])
        for measurement in measurements:
            for _, groups in measurement.requests_by_metric:
                for name, group in groups.items():
                    measurement.case.greedy[name] = [new_records.likelihood(with_best[one])[1] for one in group]
            measurement.finish(nats)
        return responses

    def _generate(self, chunk: Sequence[Prepared]) -> list[Answer]:
        """Every example's answer: the one that it has, or else a generated one."""
        unanswered = [prepared for prepared in chunk if prepared.given is None]
        progress = _SHARE_OF_GENERATING * len(unanswered)
        generated = iter(self.requester.generate(unanswered, self.generation, progress=progress))
        return [next(generated) if prepared.given is None else prepared.given for prepared in chunk]

    def _mark_final_answers(
        self, examples: Sequence[Example], records: Sequence[Record], responses: Sequence[str]
    ) -> None:
        """Where a task's filter decides what the final answer is, store that in each record for the reasoning curve."""
        if self.job.final_answers is None:
            return
        special_ids = set(self.prompter.codec.vocabulary.special.values())
        for record, response, match in zip(
            records, responses, self.job.final_answers(examples, responses), strict=True
        ):
            mark_scored_match(record, response, match, special_ids)

    def _measure(self, chunk: Sequence[Prepared], records: Sequence[Record], nats: dict[ScoreRequest, Floats]) -> None:
        """Run the metrics of answers. As many examples' queries as fit in memory go to the back end together."""
        waiting: list[_Measurement] = []
        waiting_tokens = 0
        for prepared, record in zip(chunk, records, strict=True):
            pool = [prompt.question for prompt in prepared.pool]
            own = prepared.own.question
            case = Case(prepared.example, record, self.job.settings, own, pool, prepared.baseline.question)
            waiting.append(self._ask(self.job.metrics, case, prepared))
            # The prompter keeps each prompt that a metric changed in `prepared.variants`, so that it is encoded once.
            # The requests now hold those ids, so they are counted and the copies are dropped.
            waiting_tokens += sum(len(prompt.ids) for prompt in prepared.variants.values()) + waiting[-1].prefix_tokens
            prepared.variants.clear()
            if waiting_tokens > _MOST_WAITING_TOKENS or prepared is chunk[-1]:
                self._score(waiting, nats)
                waiting = []
                waiting_tokens = 0

    def _score(self, measurements: Sequence[_Measurement], known: Mapping[ScoreRequest, Floats]) -> None:
        example_ids = {}
        for measurement in measurements:
            for request in measurement.requests():
                if request not in known:
                    example_ids[request] = measurement.case.example.id
        progress = sum(_share_of_measuring(measurement.case.example) for measurement in measurements)
        nats = {**known, **self.requester.score(example_ids, progress)}
        for measurement in measurements:
            measurement.finish(nats)

    def _ask(self, metrics: Sequence[Metric], case: Case, prepared: Prepared | None) -> _Measurement:
        """Collect the metrics' queries about one example. Before it has an answer, there is no `prepared`."""
        measurement = _Measurement(case)
        for metric in metrics:
            groups = metric.queries(case)
            requests = {name: [self._encode(query, prepared) for query in group] for name, group in groups.items()}
            measurement.requests_by_metric.append((metric, requests))
            for group in groups.values():
                measurement.prefix_tokens += sum(len(query.prefix) for query in group if isinstance(query, Query))
        return measurement

    def _encode(self, query: Query | TextQuery, prepared: Prepared | None) -> ScoreRequest:
        if isinstance(query, TextQuery):
            assert self.model.encode_text_query, "Only a model of the harness can score a TextQuery."
            return self.model.encode_text_query(query)
        assert prepared, "A metric of options runs before there is an answer, so it can ask only TextQuery."
        return self.prompter.request(query, prepared)


def _share_of_measuring(example: Example) -> float:
    """For the progress bar: how much of an example's work is left after the first two steps."""
    if example.choices:
        return 1 - _SHARE_OF_CHOOSING
    return 1 - _SHARE_OF_GENERATING if example.is_generated else 1.0
