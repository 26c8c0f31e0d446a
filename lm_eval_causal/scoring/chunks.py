"""Dividing a job into chunks: the examples that go through the pipeline together."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from lm_eval_causal.backends.base import Backend
from lm_eval_causal.items.texts import common_prefix
from lm_eval_causal.scoring.job import Job

_QUEUED_BATCHES = 8  # without pools, a long queue keeps the batches of generation full
_SCORED_AT_ONCE = 128  # examples that need no generating: enough to fill passes, and to share their few-shot examples


def chunks(job: Job, backend: Backend, lengths: Sequence[int]) -> Iterator[list[int]]:
    """The indices of each chunk's examples. A chunk holds whole pools, so that each prompt is processed once.

    Args:
        job: The job to divide.
        backend: Says how much work keeps it busy.
        lengths: For each example, the most tokens of its prompt and its generated answer. 0 where none is generated.
    """
    by_pool = defaultdict(list)
    for index, example in enumerate(job.examples):
        by_pool[job.pools.block_of(example.question.id)].append(index)

    # Prompts that are read again are scored while the back end still has their keys and values from generating.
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
    """Whether most of the first prompt is in its baseline but in no other prompt, as random few-shot examples are."""
    if job.settings.baseline == "none":
        return False
    first = job.examples[0].question
    own, baseline, other = (str(one.render(one.fields)) for one in (first, first.blanked(), job.examples[-1].question))
    return len(common_prefix(own, baseline)) - len(common_prefix(own, other)) > len(own) / 2
