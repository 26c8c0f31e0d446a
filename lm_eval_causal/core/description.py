"""The description of a run (task, settings, model and data), shared by all code that writes or reads runs."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Literal, Self

from lm_eval_causal.core.records import FORMAT_VERSION

DERIVED_SUFFIX = "_causal"  # appended to a harness task's name to name our version of that task
PROBE_SUFFIX = "_tongue_tie"


class Signature(str):
    """The settings that must be equal for two runs to be ranked together, as `name:value|name:value`."""

    @classmethod
    def of(cls, parts: Mapping[str, Any]) -> Self:
        return cls("|".join(f"{name}:{value}" for name, value in parts.items()))

    @cached_property
    def parts(self) -> dict[str, str]:
        return dict(part.partition(":")[::2] for part in self.split("|"))


@dataclass(frozen=True)
class ModelDescription:
    """The model's name, revision, dtype and so on, stored apart from the run's settings. None is unknown or n/a."""

    name: str
    kind: str = "decoder-only"  # or "encoder-decoder"
    revision: str | None = None  # as the user gave it
    commit: str | None = None
    base_model: str | None = None  # the model that an adapter is applied to
    dtype: str | None = None
    parameters: int | None = None
    vocab_size: int | None = None
    context_length: int | None = None
    tokenizer: str | None = None
    tokenizer_fingerprint: str | None = None
    baseline_ids: list[int] | None = None
    prompt_variant: str | None = None  # base, chat or seq2seq
    chat_template: str | None = None  # a hash of the template
    think_end_token: str | int | None = None
    engine: str | None = None  # such as "vLLM 0.35.0"; None for transformers
    # A hash that tells apart checkpoints with one name (see `same_fingerprint`). None if the hub commit is enough.
    fingerprint: str | None = None
    # For generative NAME_causal tasks: the defaults read from the model's generation_config, as the `hf` model does.
    generation_defaults: dict[str, Any] | None = None


@dataclass(frozen=True)
class ModelInfo:
    """The facts about a model that an inference back end reports for scoring, such as its special token ids."""

    description: ModelDescription
    embedding_size: int  # every token id below this is valid
    eos_ids: frozenset[int] = frozenset()
    bos_id: int | None = None
    decoder_start: tuple[int, ...] = ()  # an encoder-decoder model's first decoder token, and any forced token
    decoder_length: int | None = None  # an encoder-decoder model's maximum decoder length
    trained_length: int | None = None  # for a model with no position limit: the longest input it was trained on

    @property
    def seq2seq(self) -> bool:
        return self.description.kind == "encoder-decoder"


@dataclass(frozen=True)
class DataDescription:
    """The data set that a run's documents came from, its size, and how many of its documents were evaluated."""

    source: str
    rows: int
    whole: bool = True  # whether the rows are the data set's whole split
    num_docs: int | str | None = None
    limit: int | None = None


@dataclass(frozen=True)
class TrainingPoint:
    """A checkpoint's training step and epoch, with the name of its training run."""

    run: str
    step: int
    epoch: float | None = None


@dataclass(frozen=True, kw_only=True)
class RunDescription:
    """What was run: the task, its settings, the model and the data. docs/formats.md has the stored form."""

    kind: Literal["causal", "probe", "plain"] = "causal"  # plain: only a harness task's own metrics
    format_version: int = FORMAT_VERSION  # the file format that the run was written in
    answers: Literal["generated", "given", "chosen"] = "generated"  # chosen: among a task's options or targets
    as_stock: bool = False  # whether it has the harness's own prompts and metrics, as plain runs and NAME_causal do
    task: str
    signature: Signature
    date: float = field(default_factory=time.time)
    model: ModelDescription
    data: DataDescription
    training: TrainingPoint | None = None

    @property
    def task_name(self) -> str:
        """The task name without `_causal`, so that runs of `NAME` and `NAME_causal` can be compared."""
        return self.task.removesuffix(DERIVED_SUFFIX) if self.as_stock and self.kind == "causal" else self.task

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], **more: Any) -> Self:
        """Build a run description from the dict that `asdict` made. `more` holds the fields that a subclass adds."""
        known = {item.name: stored[item.name] for item in fields(RunDescription) if item.name in stored}
        known["signature"] = Signature(stored["signature"])
        known["model"] = ModelDescription(**stored["model"])
        known["data"] = DataDescription(**stored["data"])
        known["training"] = TrainingPoint(**stored["training"]) if stored.get("training") else None
        return cls(**known, **more)
