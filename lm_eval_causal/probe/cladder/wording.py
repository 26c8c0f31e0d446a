"""The text of the probe's prompts: the stories' preamble, the question, and its alternative formats."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

PREAMBLE = (  # CLadder's own
    "Imagine a self-contained, hypothetical world with only the following conditions, "
    "and without any unmentioned factors or causal relationships: "
)
SAY_YES_OR_NO = " Answer Yes or No."
SAY_A_OR_B = "\nAnswer A or B."
ACTIVE = "{0} has a direct effect on {1}"
PASSIVE = "{1} is directly affected by {0}"
YES_NO = ("Yes", "No")


@dataclass(frozen=True)
class BinaryQuestion:
    """A question with two answers. `answers[0]` is the right one if the item's label is Yes.

    With a `lead`, the reply is begun with those words and the answers are names that continue it.
    """

    text: str
    answers: tuple[str, str] = YES_NO
    lead: str = ""


@dataclass(frozen=True)
class Claim:
    """The claim, true or false, that `cause` affects `effect` in `story`."""

    story: str
    cause: str
    effect: str
    true: bool

    @property
    def opening(self) -> str:
        return f"{PREAMBLE}{self.story}\n"

    @property
    def question(self) -> str:
        return f"Does {self.cause} have a direct effect on {self.effect}?"


def sentence(form: str, cause: str, effect: str) -> str:
    """Fill the template `form` with the names of a cause and its effect, and add a capital and a full stop."""
    text = form.format(cause, effect)
    return f"{text[:1].upper()}{text[1:]}."


def yes_no(claim: Claim) -> BinaryQuestion:
    """Phrase a claim as a yes-or-no question."""
    return BinaryQuestion(claim.opening + claim.question + SAY_YES_OR_NO)


def _proposition(claim: Claim, yes_first: bool) -> BinaryQuestion:
    options, answers = ("\nA. Yes\nB. No", ("A", "B")) if yes_first else ("\nA. No\nB. Yes", ("B", "A"))
    return BinaryQuestion(claim.opening + claim.question + options + SAY_A_OR_B, answers)


def _bridge(claim: Claim) -> BinaryQuestion:
    edge = (claim.cause, claim.effect) if claim.true else (claim.effect, claim.cause)
    return BinaryQuestion(f"{claim.opening}In this world, {ACTIVE.format(*edge)}. {claim.question}{SAY_YES_OR_NO}")


def _arrow(claim: Claim) -> BinaryQuestion:
    return BinaryQuestion(f"{claim.opening}Is there an arrow {claim.cause} -> {claim.effect}?{SAY_YES_OR_NO}")


def _choice(form: str, claim: Claim) -> BinaryQuestion:
    """Ask which is true: A, the causal claim, or B, its reverse. Each edge is claimed both ways, to balance A and B."""
    first = form.format(claim.cause, claim.effect)
    second = form.format(claim.effect, claim.cause)
    return BinaryQuestion(f"{claim.opening}Which is true?\nA. {first}\nB. {second}{SAY_A_OR_B}", ("A", "B"))


def _free_form(claim: Claim) -> BinaryQuestion:
    text = f"{claim.opening}Of {claim.cause} and {claim.effect}, which has a direct effect on the other?"
    return BinaryQuestion(text, (claim.cause, claim.effect), lead="The cause is")


Interface = Callable[[Claim, int], BinaryQuestion]  # a question format: takes the claim, and the number of its pair


def _for_any_pair(ask: Callable[[Claim], BinaryQuestion]) -> Interface:
    return lambda claim, _: ask(claim)


LADDER: dict[str, Interface] = {
    "yes_no": _for_any_pair(yes_no),
    "ab_proposition": lambda claim, pair: _proposition(claim, yes_first=pair % 2 == 0),
    "bridge": _for_any_pair(_bridge),
    "arrow": _for_any_pair(_arrow),
    "ab_edge": _for_any_pair(partial(_choice, ACTIVE)),
    "free_form": _for_any_pair(_free_form),
}
SURFACE_FORMS: dict[str, Interface] = {
    "direct_effect": LADDER["ab_edge"],
    "causes": _for_any_pair(partial(_choice, "{0} causes {1}")),
    "arrow": _for_any_pair(partial(_choice, "{0} -> {1}")),
    "passive": _for_any_pair(partial(_choice, PASSIVE)),
}
