"""Types for parsing answers: the form of answer that a document asks for, and the answer that a response states."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from lm_eval_causal.core.questions import Span

AnswerKind = Literal["option", "number", "yes_no", "text"]  # "number" includes expressions; "text" is never parsed
Ending = Literal["length", "stop_string", "itself", "unknown"]


@dataclass(frozen=True)
class AnswerForm:
    """The kind of answer (such as an option or a number) that a document asks for, without the right answer.

    Attributes:
        kind: The kind of answer that it asks for.
        options: The text of each option by its label, in the order listed.
        text: The prompt from its own question on, without the few-shot examples.
    """

    kind: AnswerKind
    options: Mapping[str, str] = field(default_factory=dict)
    text: str = ""


class Stated(NamedTuple):
    """The final answer that was parsed from a model's response.

    Attributes:
        text: Its canonical form: an option's label, "yes" or "no", or a number or LaTeX expression without units.
        span: Its start and end offsets in the response.
    """

    text: str
    span: Span


SEVERAL = Stated("", (0, 0))  # marks a response that offers several answers at once
