"""Fills in the fields of a `Record` (a scored answer) that precede the metrics: document, options and answer."""

from lm_eval_causal.core.examples import Example, Reply
from lm_eval_causal.core.pools import unrelated_others
from lm_eval_causal.core.records import Floats, Record
from lm_eval_causal.metrics.option_scores import add_option_scores
from lm_eval_causal.scoring.job import Job
from lm_eval_causal.scoring.prompting import Prepared
from lm_eval_causal.text.thinking import Answer


def begin(job: Job, example: Example) -> Record:
    """Create a record with only the document's details, before it has an answer or metrics."""
    question, context = example.question.shown()
    return Record(
        id=example.id,
        question=question,
        context=context,
        doc_id=example.doc_id,
        repeat=example.repeat,
        system=example.system,
        cluster=job.cluster_of(example),
        level=example.level,
        references=list(example.references or ()),
        ratings=dict(example.ratings),
    )


def likelihood(with_best: Floats) -> tuple[float, bool]:
    """Reduce a `Backend.score_with_best` result to the harness's pair: (total log-probability, is_greedy)."""
    logprobs, best_logprobs = with_best
    return float(logprobs.sum()), bool((logprobs >= best_logprobs).all())


def add_options(record: Record, reply: Reply) -> None:
    """Store a multiple-choice item's options and the model's choice on its record."""
    choices = reply.example.choices
    assert choices
    record.options = list(choices.texts)
    if list(choices.labels) != record.options:
        record.option_labels = list(choices.labels)
    record.right_options = list(choices.right)
    record.chosen_option = reply.option
    record.option_logprobs_bits = reply.option_bits
    add_option_scores(record, has_options=choices.rule != "target")


def add_answer(record: Record, job: Job, prepared: Prepared, answer: Answer) -> None:
    """Store on a record the answer, its tokens, the ids of the questions it is scored under, and any truncation."""
    example = prepared.example
    record.answer = example.given.shown if example.given else answer.text.strip()
    record.answer_ids = list(answer.ids)
    record.answer_tokens = len(answer.ids)
    record.token_texts = prepared.codec.vocabulary.token_texts(answer.ids)
    record.ending = answer.ending
    answer.mark_thinking_in(record)

    record.pool_ids = prepared.pool_ids
    record.own_index = prepared.own_index
    pool = [job.questions[question_id] for question_id in prepared.pool_ids]
    record.pool_others = unrelated_others(pool, prepared.own_index)

    own = prepared.own
    record.truncated_prompt = own.truncated
    if own.truncated and example.question.has_context:
        _, context_left = own.question.shown()
        record.truncated_context = own.question.cut_from_start or context_left != record.context
