"""What the hidden-state probe, the model's own output and the control classifiers predict for one held-out item."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lm_eval_causal.store.validation import out_of_range, require_type


@dataclass(frozen=True)
class Prediction:
    """Predictions for a yes/no item, as log-odds of Yes in nats: the probe's, the model's own and the baselines'."""

    id: str
    arm: str  # the kind of item: a test item, or one of the controls
    group: str  # the item's CLadder story, or the group that the user gave
    pair: str | None  # shared by the items that ask about one causal edge in both directions
    prompt: str
    label: bool
    layer: int  # the layer that its probe read, from 1
    probe: float
    output: float
    recalibrated: float
    text_only: float
    answer_mass: float  # the probability that the next token is either answer
    shuffled: str  # for a test item, a digit per label permutation: 1 if the probe fitted to it got the item right
    combined: float | None = None  # from the output and the text-only control together

    @property
    def question(self) -> str:
        """The item's prompt. This alias matches the field `question` of multiple-choice predictions."""
        return self.prompt

    def is_right(self, who: str) -> bool:
        """Whether predictor `who` is right: "probe", "output" (model), "recalibrated", "text_only" or "combined"."""
        return (getattr(self, who) > 0) == self.label

    def answer_of(self, who: str) -> str:
        """Return "Yes" or "No" as answered by the predictor `who`, such as "probe". "right" gives the gold answer."""
        says_yes = self.label if who == "right" else getattr(self, who) > 0
        return "Yes" if says_yes else "No"


@dataclass(frozen=True, kw_only=True)
class OptionPrediction:
    """The option index that the hidden-state probe, the model's own output and each baseline chose for one item."""

    id: str
    task: str
    arm: str = "test"
    group: str  # the item's cluster id
    question: str
    context: str | None
    options: list[str]
    right: list[int]
    layer: int  # the layer that its probe read, from 1
    probe: int
    output: int
    recalibrated: int
    text_only: int
    blind: int | None = None  # the probe's choice on the prompt without the question. None if there is none
    combined: int | None = None  # from the output's numbers, the text-only control and the blind probe together
    shuffled: str  # a digit per label permutation: 1 if the probe fitted to it got the item right

    def is_right(self, who: str) -> bool:
        """Whether the predictor `who`, such as "probe", "output" or "combined", chose a right option."""
        return getattr(self, who) in self.right

    def answer_of(self, who: str) -> str:
        """Return the option text chosen by the predictor `who`, such as "probe". "right" gives the gold options."""
        return " | ".join(self.options[option] for option in (self.right if who == "right" else [getattr(self, who)]))


AnyPrediction = Prediction | OptionPrediction


def read_prediction(row: Mapping[str, Any]) -> AnyPrediction:
    """Validate and load a prediction from its stored JSON."""
    name = f"item {row.get('id')!r}"
    if "options" not in row:
        require_type(row, Prediction, name)
        return Prediction(**row)
    require_type(row, OptionPrediction, name)
    item = OptionPrediction(**row)
    choices = ("right", "probe", "output", "recalibrated", "text_only", "blind", "combined")
    if problems := out_of_range(item, choices, item.options):
        raise ValueError(f"{name}: {problems[0]}")
    return item


def cell_of(item: AnyPrediction) -> str:
    """Return "both_right", "both_wrong", "tongue_tie" (only the probe is right) or "parrot" (only the model is)."""
    if item.is_right("probe"):
        return "both_right" if item.is_right("output") else "tongue_tie"
    return "parrot" if item.is_right("output") else "both_wrong"
