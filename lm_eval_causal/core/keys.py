"""A `Key` (metric key): the name of one per-answer score, with its label, unit, range and direction."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal, Self

Bounds = tuple[float, float]

UNBOUNDED: Bounds = (-math.inf, math.inf)
NON_NEGATIVE: Bounds = (0.0, math.inf)
SHARE: Bounds = (0.0, 1.0)
GAIN: Bounds = (-1.0, 1.0)  # the difference of two proportions

Role = Literal[
    "task",  # one of the task's own metrics, such as `acc`
    "reference",  # our comparison of an answer with the reference answers, such as ROUGE-L
    "causal",  # one of the scalar fields of a `Record`
    "control",  # a score under a changed prompt, or of a rule that needs no model
    "diagnostic",  # any other description of the model or its answers
    "rating",  # a user's own number
]


@dataclass(frozen=True)
class Key:
    """A metric key: the name and meaning of a score.

    Attributes:
        name: Its name in results. With `{metric}` in it, it is a template for a key derived from each of the task's own
            metrics. With `{field}`, it is one for each field of the prompt.
        label: Its title in tables and plots. The default is the name.
        unit: Its unit, such as "bits".
        meaning: A sentence for the report's glossary.
        role: What the score is for.
        higher_is_better: Its direction. None if it only describes a model, so that neither direction is worse.
        bounds: The range of its values, which intervals keep to.
        is_outcome: Whether it is a 0/1 correctness score for each document, or the difference of two such scores.
        template: The name of the template that it was made from.
        source: The metric or the field that fills that template: "acc" for `acc_blind`.
        column: Its place among the columns that `--columns all` shows.
        needs: What a run must have for its table to list this key.
        by_filter: Whether each of a task's filters has its own value. That always holds for a task's own metrics, and
            for keys that are derived from them. Under any filter but the first, the name ends in ",FILTER".
        is_sampled: Whether it is computed only on a sample of documents, whose size is the option `check_docs`.
        by_level: Whether graded tasks also report it for each level.
        version: Rises when the definition changes. Values of different versions are never ranked together.
    """

    name: str
    label: str = ""
    unit: str = ""
    meaning: str = ""
    _: KW_ONLY
    role: Role = "diagnostic"
    higher_is_better: bool | None = None
    bounds: Bounds = UNBOUNDED
    is_outcome: bool = False
    template: str | None = None
    source: str | None = None
    column: int | None = None
    needs: Literal["context", "reasoning"] | None = None
    by_filter: bool = False
    is_sampled: bool = False
    by_level: bool = False
    version: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "label", self.label or self.name)

    def of(self, source: str) -> str:
        """Fill in this key's name template: "{metric}_blind" and "acc" give "acc_blind". Keeps any ",FILTER"."""
        source, comma, filter_name = source.partition(",")
        return self.name.format(metric=source, field=source) + comma + filter_name

    def under(self, filter_name: str) -> Self | None:
        """Return this metric's definition under the task filter `filter_name`. None if filters do not affect it."""
        if not (self.by_filter or self.role == "task" or "{metric}" in (self.template or "")):
            return None
        source = self.source and f"{self.source},{filter_name}"
        return replace(self, name=f"{self.name},{filter_name}", label=f"{self.label} ({filter_name})", source=source)

    def match(self, name: str) -> Self | None:
        """Return the definition of metric `name` if it fits this key's name, like "{metric}_blind". Otherwise None."""
        if "," in name:
            name, _, filter_name = name.partition(",")
            key = self.match(name)
            return key and key.under(filter_name)
        if "{" not in self.name:
            return self if name == self.name else None
        before, _, after = self.name.replace("{field}", "{metric}").partition("{metric}")
        source = name[len(before) : len(name) - len(after)]
        if not source or name != before + source + after:
            return None
        label = self.label.format(metric=source, field=source)
        if "{metric}" in self.name and source not in ("acc", "exact_match"):
            label += f" ({source})"
        return replace(self, name=name, label=label, template=self.name, source=source)

    @property
    def is_share(self) -> bool:
        """Whether the metric's mean is a proportion of the documents, and so can be shown as a percentage."""
        return self.bounds == SHARE and (self.is_outcome or self.role == "control")

    @property
    def is_accuracy(self) -> bool:
        """Whether this is one of the task's accuracy metrics, which we recompute on edited prompts (`acc_blind`)."""
        return self.role == "task" and self.is_share and self.higher_is_better is not False

    @property
    def family(self) -> str:
        """The name under which this metric is averaged across tasks: "accuracy" for any accuracy, else its own name."""
        return "accuracy" if self.is_accuracy else self.name


Keys = Mapping[str, Key]  # by name


def share_key(name: str, label: str = "", meaning: str = "", **more: object) -> Key:
    """Define a metric that is 0 or 1 per document. Its `role` defaults to "control" (a baseline or an ablation)."""
    return replace(Key(name, label, meaning=meaning, role="control", bounds=SHARE, is_outcome=True), **more)  # type: ignore[arg-type]
