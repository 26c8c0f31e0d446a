"""Parses the final answer that a model's response states, without looking at the gold answer."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from lm_eval_causal.core.answer_forms import SEVERAL, AnswerForm, Ending, Stated
from lm_eval_causal.grading import phrases
from lm_eval_causal.grading.choices import labels_in, option_at, option_on_line, yes_no_at
from lm_eval_causal.grading.parts import Parts, find_parts
from lm_eval_causal.grading.quantities import LONGEST, number_at, number_in
from lm_eval_causal.items.texts import occurrences

_FRESH_REASONING = 200  # a second, different answer this many characters after the first counts as a correction
_SENTENCE_BREAK = re.compile(r"[.!?]\s+(?=\S)|[。！？]\s*(?=\S)|(?<![:：\n])\n+(?=\S)")
_FINISHED = re.compile(r"(?:[.!?。！？।؟]|\\\]|\$\$|```|\*\*|\n\s?\}|</\w+>)[\"'”’)）*\s}]{0,8}\Z")
_PLANNING = re.compile(r"\b(?:first|next|now|then|let's|let us|need to|step)\b|首先|接下来|\?|？")
_ASKS_WITH_OPTIONS = re.compile(r"[?？]\s{1,4}(?:options:\n)?\(?a[.)] [^\n]{1,300}\n\(?b[.)] ")
_NOT_A_CLAIM = re.compile(
    r"\b(?:if|whether|unlike|except|than|rules? out|eliminate|consider|let's|let us|first)\b|如果"
)
_AFTER_A_DOUBT = re.compile(r"[)*$}]{0,4}[?？]")


class Reading(NamedTuple):
    """The result of parsing a response for its final answer.

    Attributes:
        stated: Its final answer. None where it has none, or where the parser cannot be sure.
        parts: The character range of the response that holds the answer.
        several: Whether it offers two final answers together.
    """

    stated: Stated | None
    parts: Parts
    several: bool = False


def read_answer(response: str, form: AnswerForm, ending: Ending = "unknown", think_end: str = "") -> Reading:
    """Parse the final answer (an option, a number, or yes or no) that a model's response states.

    Args:
        response: What the model wrote.
        form: The kind of answer, and the options.
        ending: How the response ended. At the length limit, its last sentence is not taken as a conclusion.
        think_end: The user's `think_end_token`.
    """
    parts = find_parts(response, form.text, think_end)
    text = response[parts.start : parts.end].rstrip()
    if form.kind == "text" or not text:
        return Reading(None, parts)
    is_truncated = ending == "length" and parts.end == len(response)
    stated = _final_answer(text, form, is_truncated)
    if stated is None or stated is SEVERAL:
        return Reading(None, parts, several=stated is SEVERAL)
    if is_truncated and form.kind == "number" and parts.start + stated.span[1] == len(response):
        return Reading(None, parts)  # more digits may have followed
    return Reading(Stated(stated.text, (parts.start + stated.span[0], parts.start + stated.span[1])), parts)


def value_at(text: str, start: int, form: AnswerForm) -> Stated | None:
    """Parse the option, number, or yes or no that follows `start`, whichever `form` asks for."""
    if form.kind == "option":
        return option_at(text, start, form.options)
    return yes_no_at(text, start) if form.kind == "yes_no" else number_at(text, start)


def is_finished(text: str) -> bool:
    """Whether a text ends like a complete sentence, formula or code block."""
    return bool(_FINISHED.search(text.rstrip()[-24:]))


def statements(text: str, form: AnswerForm) -> Iterator[tuple[int, Stated]]:
    """Yield each answer that follows a cue such as "The answer is", with the cue's offset."""
    low = phrases.lowered(text)
    for cue in phrases.STATEMENT.finditer(low):
        stated = value_at(text, cue.end(), form)
        is_json = '"' in cue[0]
        if (
            is_json
            and form.kind == "number"
            and (field := re.match(r' ?"[^"]+"', text[cue.end() : cue.end() + LONGEST]))
        ):
            stated = stated or number_in(text, cue.end(), cue.end() + field.end(), form.text)
        if stated is None or phrases.HYPOTHETICAL.search(low[max(cue.start() - 32, 0) : cue.start()]):
            continue
        rest = text[stated.span[1] : stated.span[1] + LONGEST]
        is_heading = cue[0] == "####" and re.search(r"[^\W\d]", rest.partition("\n")[0])
        # Skip a number after "Answer:" if it only starts the working, as in "Answer: 16 - 3 = 13 left. 13 * 2 = 26".
        opens_work = (
            form.kind == "number"
            and cue[0].endswith((":", "："))
            and not is_json
            and (re.match(r"[^\n]*=|[.)] \w", rest) or ("=" in text[slice(*stated.span)] and re.search(r"\d", rest)))
        )
        opens_list = stated.text in form.options and _lists_options(text, stated, form)
        if stated is SEVERAL or not (is_heading or opens_work or opens_list or _AFTER_A_DOUBT.match(rest)):
            yield cue.start(), stated


def _lists_options(text: str, stated: Stated, form: AnswerForm) -> bool:
    """Whether the label `stated` just starts a list of options: it is the first label, and the second soon follows."""
    first, second = list(form.options)[:2]
    start, end = stated.span
    begins_line = stated.text == first and "\n" in text[max(start - 4, 0) : start]
    return begins_line and bool(re.search(rf"\n\W{{0,3}}{re.escape(second)}[.):、]", text[end : end + LONGEST]))


def _final_answer(text: str, form: AnswerForm, is_truncated: bool) -> Stated | None:
    low = phrases.lowered(text)
    final, end = None, 0
    for start, stated in statements(text, form):
        if final is not None and final.text != stated.text:
            between = low[end:start]
            is_corrected = phrases.CORRECTION.search(between)
            if _ASKS_WITH_OPTIONS.search(between) or (not is_corrected and re.search("[?？]", between)):
                return final  # the model went on to a question that has no heading
            if not is_corrected:
                is_called_final = "final" in between[-16:] and len(between) > _FRESH_REASONING // 4
                if len(between) < _FRESH_REASONING and not is_called_final:
                    stated = SEVERAL
        final, end = stated, max(start, stated.span[1])
    if final is None:
        opening = _opening(text, form)
        conclusion = None if is_truncated else _conclusion(text, 0, form)
        if opening and conclusion and opening.text != conclusion.text:
            return conclusion if phrases.CORRECTION.search(low, opening.span[1]) else SEVERAL
        if opening and phrases.RETRACTION.search(low, opening.span[1]):
            return conclusion
        return opening or conclusion
    if phrases.CORRECTION.search(low, end):
        later = None if is_truncated else _conclusion(text, end, form)
        if phrases.RETRACTION.search(low, end):
            return later
        if later and later.text != final.text:
            return None  # it may be a correction, or only a remark
    return final


def _opening(text: str, form: AnswerForm) -> Stated | None:
    """Parse an answer given at the very start of a response, such as "B. Suburbs" or "Yes"."""
    if form.kind == "yes_no":
        return yes_no_at(text, 0)
    if form.kind == "number":
        stated = number_at(text, 0)
        if stated is None or stated is SEVERAL:
            return stated if len(text) < 40 else None
        rest = text[stated.span[1] :]
        is_alone = re.fullmatch(r"[^\w\n]{0,4}(?:[^\W\d]{1,15} ?){0,2}\W{0,4}", rest[:60])
        heads_explanation = re.match(r"[.*]{0,3}\n", rest) and "=" not in text[: stated.span[1]]
        return stated if is_alone or heads_explanation else None
    stated = option_on_line(text, 0, form.options)
    if stated and stated is not SEVERAL:
        others = labels_in(text, stated.span[1], len(text), form.options)
        is_bare = re.match(r"\W{0,4}\n\n", text[stated.span[1] :][:8])
        if not is_bare and any(one.text != stated.text for one in others):
            return None  # it goes through the options
    return stated


def _conclusion(text: str, start: int, form: AnswerForm) -> Stated | None:
    """Parse the answer in a response's last sentence, where no phrase such as "The answer is" introduces it."""
    text = text.rstrip('`}" \n') if text.endswith(("```", "\n}")) else text
    start = max(start, len(text) - LONGEST)
    start = max((match.end() for match in _SENTENCE_BREAK.finditer(text, start)), default=start)
    sentence = phrases.lowered(text[start:])
    if form.kind == "option":
        return _concluding_option(text, start, form) or (_ending_in_an_option(text, form) if start == 0 else None)
    if form.kind == "yes_no":
        lead = phrases.CONCLUSION.match(sentence)
        return yes_no_at(text, start + lead.end() + 1) if lead else None
    if not is_finished(text) or _PLANNING.search(sentence) or phrases.NEGATION.search(sentence):
        return None
    return number_in(text, start, len(text), form.text)


def _ending_in_an_option(text: str, form: AnswerForm) -> Stated | None:
    """Parse a one-sentence response that mentions just one option's text, at its end, as in "The capital is Rome"."""
    low = phrases.lowered(text)
    if not text.endswith((".", "。", "!")) or phrases.NEGATION.search(low) or _NOT_A_CLAIM.search(low):
        return None
    spans = {
        label: span
        for label, option in form.options.items()
        for span in occurrences(low, phrases.lowered(option).rstrip(".。"))
    }
    label = min(spans, key=lambda label: (-spans[label][1], spans[label][0]), default=None)  # the last, and the longest
    if label is None or any(start < spans[label][0] for start, _ in spans.values()):
        return None
    is_twin = sum(span == spans[label] for span in spans.values()) > 1
    return None if is_twin or text[spans[label][1] :].strip(".。!*\"' ") else Stated(label, spans[label])


def _concluding_option(text: str, sentence_start: int, form: AnswerForm) -> Stated | None:
    """Parse the option that a response's last lines favour. None if they discuss several options."""
    start = max(len(text) - LONGEST, 0)
    low = phrases.lowered(text[start:])
    for cue in reversed(list(phrases.PREFERENCE.finditer(low))):
        stated = option_at(text, start + cue.end(), form.options)
        if stated is None or phrases.HYPOTHETICAL.search(low[max(cue.start() - 32, 0) : cue.start()]):
            continue
        later = labels_in(text, stated.span[1], len(text), form.options)
        is_doubted = phrases.CORRECTION.search(low, stated.span[1] - start + len(form.options.get(stated.text, "")))
        return None if is_doubted or any(one.text != stated.text for one in later) else stated
    line_start = text.rfind("\n") + 1
    named = labels_in(text, min(line_start, sentence_start), len(text), form.options)
    if len({one.text for one in named}) != 1:
        return None
    stated = named[-1]
    if re.match(r"[)*]* ?(?:is (?:the )?(?:correct|right|best|answer)|是?正确)", text[stated.span[1] :][:24]):
        earlier = text[max(stated.span[0] - 4 * LONGEST, 0) : stated.span[0]]
        return None if re.search(r"\b[A-Z]\)? is correct", earlier) else stated
    before = text[max(line_start - LONGEST, 0) : line_start].rstrip()
    lead_in = phrases.lowered(before.rpartition("\n")[2].rpartition(". ")[2])
    is_announced = before.endswith((":", "：")) and not phrases.NEGATION.search(lead_in)
    if is_announced and re.search(r"\b(?:is|be)\W*\Z|[是为][:：]\Z", lead_in):
        return option_on_line(text, line_start, form.options)
    return None
