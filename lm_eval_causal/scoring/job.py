"""What the pipeline is asked to do. Every way in builds a `Job`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.core.description import DataDescription, Signature
from lm_eval_causal.core.options import Options
from lm_eval_causal.core.pools import Pools
from lm_eval_causal.core.questions import Question

METRIC_VERSION = 1  # stands in every signature; it rises when a definition changes


@dataclass(frozen=True)
class Item:
    """One answer to score, or to generate first where `answer` is None."""

    id: str
    question: Question
    answer: str | None = None
    references: Sequence[str] | None = None  # None: the job has no reference metrics
    repeat: int = 0
    draw: str | int = 0  # when sampling, this gives items with the same question different answers
    labels: Mapping[str, object] = field(default_factory=dict)  # fields of the record: system, level, ratings, cluster


@dataclass(frozen=True)
class Job:
    task: str
    items: Sequence[Item]
    questions: Mapping[str, Question]  # by id: all that the pools draw on
    pools: Pools
    options: Options
    decoding: Decoding
    signature: Signature
    data: DataDescription
    prompt_variant: str = "base"
    template: str | None = None  # the prompt around the question, where a user gave the rows
    chinese: bool | None = None  # whether TER counts characters; None leaves it to each item's references


def signature(data: str, prompt: str, pools: Pools, options: Options, decoding: Decoding | None) -> Signature:
    """`data` and `prompt` are fingerprints of the data set and the wording. `decoding` is None for given answers."""
    parts = {"version": METRIC_VERSION, "data": data, "prompt": prompt, "pool_size": pools.size}
    parts |= {"pool_seed": options.pool_seed, "baseline": options.baseline}
    parts["decoding"] = decoding.describe() if decoding else "given"
    parts["max_prompt_tokens"] = options.max_prompt_tokens or "model"
    return Signature.of(parts | {"max_new_tokens": decoding.max_new_tokens if decoding else "given"})
