"""Defines `Job`: the examples, settings and metrics that an entry point passes to the scoring pipeline."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from lm_eval_causal.core.clusters import ClusterItem, Clusters
from lm_eval_causal.core.decoding import FORCED_TOKENS, Decoding
from lm_eval_causal.core.description import DataDescription, Signature
from lm_eval_causal.core.examples import Choices, Example, Reply
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.core.pools import Pools
from lm_eval_causal.core.questions import Question, as_text
from lm_eval_causal.core.settings import Settings
from lm_eval_causal.metrics.base import Metric
from lm_eval_causal.metrics.reasoning_steps import ScoredMatch
from lm_eval_causal.metrics.reference.scores import OverlapMetric
from lm_eval_causal.metrics.registry import METRICS
from lm_eval_causal.prompts.codec import Codec
from lm_eval_causal.scoring.model import LanguageModel

METRIC_VERSION = 2  # part of every run's signature; increase it when a metric's definition changes


@dataclass(frozen=True, kw_only=True)
class Job:
    """The examples to score, with the settings and metrics to use.

    Attributes:
        task: The name that its run gets.
        examples: What to score. The repeats of a document follow one another.
        questions: By id, all the questions that answers may be scored under. There may be more than the examples have.
        pools: Groups those questions into pools. An answer is scored under each question of its pool.
        settings: The user's choices.
        decoding: How answers are generated. In the harness, it comes from the task rather than from `settings`.
        signature: All that must be equal for two runs to be ranked together.
        data: Where the examples came from.
        metrics: What to compute for each answer.
        as_stock: Whether the job keeps the harness's own prompts and metrics.
        prompt_variant: The kind of model that the prompts are worded for: base, chat or seq2seq.
        template: The text around the question, where a user gave the rows.
        task_prompt_limit: The task's own limit on a prompt's tokens, where the user named none.
        thinking_off_by_default: Whether a chat template's thinking is turned off, unless the user asks for it.
        final_answers: For each reply, the part that the task scores, or why there is none.
    """

    task: str
    examples: Sequence[Example]
    questions: Mapping[str, Question]
    pools: Pools
    settings: Settings
    decoding: Decoding
    signature: Signature
    data: DataDescription
    metrics: Sequence[Metric] = field(default_factory=lambda: [*METRICS, OverlapMetric()])
    as_stock: bool = False
    prompt_variant: str = "base"
    template: str | None = None
    task_prompt_limit: int | None = None
    thinking_off_by_default: bool = True
    final_answers: Callable[[Sequence[Reply]], Sequence[ScoredMatch | str]] | None = None

    @property
    def name(self) -> str:
        """The name to show in a progress bar: the task's, or that of the user's file."""
        return Path(self.data.source).name if self.task == "score" else self.task

    @property
    def think_end(self) -> str:
        """The user's `think_end_token` if it is a string, or "" if it is a token id or unset."""
        return self.decoding.think_end if isinstance(self.decoding.think_end, str) else ""

    def codec(self, model: LanguageModel) -> Codec:
        """Return the `Codec` that turns this job's questions into the model's token ids."""
        return model.codec(self.settings.chat_template_args, self.thinking_off_by_default)

    def cluster_of(self, example: Example) -> str:
        """Return the id that groups related examples for standard errors: the task's, or by passage or question."""
        if example.cluster is not None:
            return example.cluster
        return self._clusters.of(_item(example.question, example.choices))

    @cached_property
    def _clusters(self) -> Clusters:
        """Group the whole task's questions by shared passage: under --limit, a passage can look like boilerplate."""
        asked = {example.question.id for example in self.examples}
        items = [_item(example.question, example.choices) for example in self.examples]
        return Clusters([*items, *(_item(one, None) for one in self.questions.values() if one.id not in asked)])


def _item(question: Question, choices: Choices | None) -> ClusterItem:
    """Collect the texts by which related questions are grouped: the context, the longest field, then the question."""
    text, context = question.shown()
    parts = [part for part in map(as_text, question.fields.values()) if part != text and part in text]
    passage = max(parts, key=len) if context and len(parts) > 1 else None
    return ClusterItem((context, passage, text), (question.id, *(choices.texts if choices else ())))


def make_signature(
    data: str, prompt: str, pools: Pools, settings: Settings, decoding: Decoding, given: bool
) -> Signature:
    """Build a job's signature: the settings that must be equal for two runs to be ranked together.

    Args:
        data: A fingerprint of the data set.
        prompt: A fingerprint of the prompt's wording.
        pools: The job's pools.
        settings: The user's choices.
        decoding: The generation settings.
        given: Whether all answers are supplied. Of the generation settings, only forced first tokens then matter.
    """
    forced = [f"{name}={decoding.settings[name]}" for name in FORCED_TOKENS if name in decoding.settings]
    pattern = {"final_answer": fingerprint(settings.final_answer, digits=8)} if settings.final_answer else {}
    return Signature.of(
        {
            "version": METRIC_VERSION,
            "data": data,
            "prompt": prompt,
            "pool_size": pools.size,
            "pool_seed": settings.pool_seed,
            "baseline": settings.baseline,
            "decoding": ",".join(["given", *forced]) if given else decoding.describe(),
            "max_prompt_tokens": settings.max_prompt_tokens or "model",
            "max_new_tokens": "given" if given else decoding.max_new_tokens,
            **pattern,
        }
    )
