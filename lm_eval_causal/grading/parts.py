"""Finding the part of a response that holds the answer: after any thinking, before any question the model invents."""

import re
from dataclasses import replace
from typing import NamedTuple

from lm_eval_causal.core.answer_forms import AnswerForm
from lm_eval_causal.grading.phrases import STATEMENT, lowered
from lm_eval_causal.text.thinking import KNOWN_MARKERS

THINKING = {one.openings[-1]: one.closings[-1] for one in KNOWN_MARKERS}  # the shortest form of each marker
_HEADING = (
    r"(?:(?:Next |New )?[Qq]uestion|Q|Problem|Exercise|User|Human|问题|問題|题目|Pregunta|Frage|Вопрос|Задача) ?\d{0,3}"
)
_OWN_QUESTION = re.compile(
    rf"\n[ \t]{{0,8}}(?P<markdown>[#*]{{1,4}} ?)?{_HEADING}\*{{0,2}}[:：]"
    r"|\nThe following are multiple choice|\nNow,? [^\n]{0,40}(?:all (?:the |of the )?(?:answers|questions)|以上)"
    r"|<\|(?:im_end|im_start|eot_id|endoftext|end|user|return)\|>|<\|(?:eot|end_message)\|>|</s>|<end_of_turn>|<turn\|>|\[INST\]"
)


class Parts(NamedTuple):
    """The character range of a response that holds its answer.

    Attributes:
        start: Where the thinking is over, or 0.
        end: Where the model starts to invent a new question, or the end of the text.
        unclosed: The marker that would close the thinking, if it is still open. The answer is then empty.
        goes_on: Whether a question that the model invented follows `end`.
    """

    start: int
    end: int
    unclosed: str = ""
    goes_on: bool = False


def find_parts(response: str, question: str = "", think_end: str = "") -> Parts:
    """Locate the answer in a response: after any thinking, and before any new question that the model invents.

    Args:
        response: All that the model wrote, or what the harness left of it.
        question: The end of the prompt. It may open the thinking, and restating it does not count as a new question.
        think_end: The user's `think_end_token`. Thinking counts as unclosed only where something opened it.
    """
    markers = THINKING
    if think_end:
        markers = THINKING | {think_end.replace("/", "", 1): think_end}
    start = max(response.rfind(end) + len(end) if end in response else 0 for end in markers.values())
    for opening, closing in markers.items():
        is_open = response[start : start + 200].lstrip().removeprefix("<|start|>assistant").lstrip().startswith(opening)
        if is_open or (start == 0 and opening != closing and question[-200:].rstrip().endswith(opening)):
            return Parts(len(response), len(response), closing)

    text = "\n" + response[start:]
    first_statement = None
    for match in _OWN_QUESTION.finditer(text):
        if not match[0].startswith("\n"):
            return Parts(start, start + match.start() - 1)
        if first_statement is None:
            first_statement = found.start() if (found := STATEMENT.search(lowered(text))) else len(text)
        following = text[match.end() : match.end() + 60].strip("* \n").partition("\n")[0]
        is_restatement = match["markdown"] or (len(following) > 8 and following in question)
        if first_statement < match.start() or not is_restatement:
            return Parts(start, start + max(match.start() - 1, 0), goes_on=True)
    return Parts(start, len(response))


def after_thinking(form: AnswerForm) -> AnswerForm:
    """Drop the marker with which a prompt opens the thinking, to read a response whose thinking has been removed."""
    text = form.text.rstrip()
    opening = next((opening for opening in THINKING if text.endswith(opening)), None)
    return replace(form, text=text.removesuffix(opening)) if opening else form
