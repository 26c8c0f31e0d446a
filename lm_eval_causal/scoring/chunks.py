"""Splits the examples of an evaluation into chunks, each of which is generated and scored together."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from lm_eval_causal.backends.base import Backend
from lm_eval_causal.items.texts import common_prefix
from lm_eval_causal.scoring.job import Job

_QUEUED_BATCHES = 8  # when no prompt is reused for scoring, a long queue keeps the generation batches full
_SCORED_AT_ONCE = 128  # examples per chunk without generation: enough to fill batches and share few-shot prefixes


def chunks(job: Job, backend: Backend, lengths: Sequence[int]) -> Iterator[list[int]]:
    """Yield each chunk's example indices. Examples that are scored under each other's prompts share a chunk, so that
    each prompt is processed once.

    Args:
        job: The job to divide.
        backend: Says how much work keeps it busy.
        lengths: For each example, the most tokens of its prompt and its generated answer. 0 where none is generated.
    """
    by_pool = defaultdict(list)
    for index, example in enumerate(job.examples):
        by_pool[job.pools.block_of(example.question.id)].append(index)

    # Use small chunks if scoring rereads the prompts, so that their KV cache from generation is still in memory.
    reads_again = job.pools.size > 1 or (any(lengths) and _baseline_repeats_prompt(job))
    batches = 1 if reads_again else _QUEUED_BATCHES

    def is_too_large(chunk: list[int]) -> bool:
        longest = max(lengths[index] for index in chunk)
        if not longest:
            return len(chunk) * job.pools.size > _SCORED_AT_ONCE
        return len(chunk) * longest > batches * backend.batch_tokens

    chunk: list[int] = []
    for _, pool in sorted(by_pool.items()):
        if len(chunk) >= backend.batch_size and is_too_large(chunk + pool):
            yield chunk
            chunk = []
        chunk += pool
    yield chunk


def _baseline_repeats_prompt(job: Job) -> bool:
    """Whether most of the first prompt is shared with its question-less version but not with other documents' prompts,
    as when each document has its own random few-shot examples.
    """
    if job.settings.baseline == "none":
        return False
    first = job.examples[0].question
    own, baseline, other = (str(one.render(one.fields)) for one in (first, first.blanked(), job.examples[-1].question))
    return len(common_prefix(own, baseline)) - len(common_prefix(own, other)) > len(own) / 2
