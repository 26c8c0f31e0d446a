"""Warnings about the model or the data, logged before and after a run."""

import logging
import math
from collections.abc import Sequence

from lm_eval_causal.core.description import ModelInfo
from lm_eval_causal.core.records import Record
from lm_eval_causal.metrics.flags import count_answers, signs_of_breakage
from lm_eval_causal.scoring.job import Job

log = logging.getLogger(__name__)


def warn_about_pools(job: Job) -> None:
    """Warn before a run if there are fewer distinct questions than each answer is to be scored on (`pool_size`)."""
    if job.pools.size < job.settings.pool_size:
        message = "There are only %d distinct questions, so the pool is all of them, not the %d asked for."
        log.warning(message, job.pools.size, job.settings.pool_size)


def warn_about_records(records: Sequence[Record], job: Job, info: ModelInfo) -> None:
    """Warn, after a run, about truncated inputs and broken answers."""
    cut_prompts = sum(record.truncated_prompt for record in records)
    if cut_prompts:
        lost = "their start" if job.examples[0].question.cut_from_start else "the end of their body"
        log.warning("%d of %d prompts were too long, and lost %s.", cut_prompts, len(records), lost)
    cut_contexts = sum(record.truncated_context for record in records)
    if cut_contexts:
        message = "%d of %d contexts were cut, so their context scores and sources are null."
        log.warning(message, cut_contexts, len(records))
    if job.settings.attribute == "passages" and all(len(record.source_spans or ()) == 1 for record in records):
        log.warning("Each text has no blank line, so it is a single passage, and its answer's only source.")
    if not job.examples[0].choices:  # multiple-choice answers are not the model's own words, and rank by accuracy
        _warn_about_answers(records, info)


def _warn_about_answers(records: Sequence[Record], info: ModelInfo) -> None:
    counts = count_answers([[record] for record in records])
    signs = signs_of_breakage(counts)
    if signs:
        log.warning("The answers look broken: %s. Read some before you trust any score.", "; ".join(signs))
    if counts["unfinished_thinking"]:
        log.warning(
            "In %d of %d answers the thinking is unfinished, so they count as empty against references. "
            "Raise the length limit (max_gen_toks), or turn thinking off (enable_thinking).",
            counts["unfinished_thinking"],
            len(records),
        )
    tokens = sum(record.answer_tokens for record in records)
    surprise = -sum(record.logp_without_question_bits or 0 for record in records) / max(1, tokens)
    uniform_surprise = math.log2(info.embedding_size)
    if surprise > uniform_surprise:
        log.warning(
            "Under the baseline prompt, the model predicts these answers worse than uniform guessing does "
            "(%.1f against %.1f bits a token). So QACI decides no ranking or gate for this run.",
            surprise,
            uniform_surprise,
        )
