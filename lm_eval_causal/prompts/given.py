"""Fits a user-supplied answer to its prompt, so that the two read as a turn that the model could have written.

A prompt may leave a thinking block open, close one, or do neither. A given answer may have a whole block, only its
closing marker, or none. In every combination, the model sees at most one block, in its own markers, and the visible
answer comes after it. Whatever has to be added for that goes into the prompt, so it is fed but not scored.
"""

from typing import NamedTuple

from lm_eval_causal.core.examples import Spacing
from lm_eval_causal.core.questions import Question
from lm_eval_causal.prompts.answers import encode_answer, encode_protected_answer
from lm_eval_causal.prompts.chat import ThinkingLayout
from lm_eval_causal.prompts.codec import Codec
from lm_eval_causal.text.thinking import (
    Answer,
    Markers,
    Split,
    empty_block_at_end,
    protect_all_but_markers,
    split_thinking,
    without_turn_tokens,
)


class GivenAnswer(NamedTuple):
    """A user-supplied answer's tokens, and the prompt encoder (`codec`) for every prompt that it is scored under."""

    answer: Answer
    codec: Codec


def fit_given_answer(codec: Codec, question: Question, text: str, spacing: Spacing, chat: bool) -> GivenAnswer:
    """Encode a user-supplied answer, and adjust the prompt's ending to whether the answer has a thinking block.

    Args:
        codec: The model's tokenizer and chat template.
        question: The answer's own question, after any truncation.
        text: The answer, with any thinking.
        spacing: Where the text comes from. An "exact" one is an option of a task, which is never thinking.
        chat: Whether the question is rendered by the model's chat template.
    """
    if spacing == "exact":
        ids = encode_answer(codec, text, codec.render(question), spacing)
        return GivenAnswer(Answer(tuple(ids), text), codec)
    text = without_turn_tokens(text)
    split = split_thinking(text)
    if split is None:
        return _fit_without_thinking(codec, question, text, spacing, chat)
    return _fit_with_thinking(codec.with_thinking_on(), question, text, split, spacing, chat)


def _fit_without_thinking(codec: Codec, question: Question, text: str, spacing: Spacing, chat: bool) -> GivenAnswer:
    """Encode an answer without thinking. What must precede it, such as </think>, is appended to the prompt."""
    prompt = codec.render(question)
    opened = codec.opened_thinking(question, prompt)
    preamble = _preamble(codec, prompt, opened, chat)
    if not opened and preamble and text.lstrip().startswith(preamble.strip()):  # the answer already starts with it
        preamble = ""
    ids = encode_answer(codec, text, prompt + preamble, spacing)
    old_ending = _opening_at_end(prompt, opened) if opened else ""
    return GivenAnswer(Answer(tuple(ids), text), codec.with_prompt_ending(old_ending, old_ending + preamble))


def _preamble(codec: Codec, prompt: str, opened: Markers | None, chat: bool) -> str:
    """Return the text to add before an answer without thinking: the chat template's own, or else a closing </think>."""
    layout = codec.chat.layout if chat else None
    preamble = layout.preamble if layout and prompt.endswith(layout.prompt_end) else ""
    if opened and not any(closing in preamble for closing in opened.closings):
        return _thinking_layout(codec, opened, prompt, chat).closing
    return preamble


def _fit_with_thinking(
    codec: Codec, question: Question, text: str, split: Split, spacing: Spacing, chat: bool
) -> GivenAnswer:
    """Encode an answer that has thinking. It continues a <think> block that the prompt opened, or else the prompt's
    ending is adjusted to fit the answer's own block.
    """
    prompt = codec.render(question)
    opened = codec.opened_thinking(question, prompt)
    markers = opened or (codec.chat.markers if chat else None) or split.markers
    layout = _thinking_layout(codec, markers, prompt, chat)
    if markers != split.markers:
        text = _in_other_markers(text, split, layout, with_opening=not opened)
        split = _split_again(text, markers)

    empty_block = empty_block_at_end(prompt)
    if empty_block and not codec.template_ends_with(question, empty_block):
        empty_block = ""
    missing_opening = ""
    if opened:
        if split.opening:
            text = text[split.opening[1] :].removeprefix(_trailing_blanks(prompt))
        spacing = "exact"
    elif chat and codec.chat.markers:
        if not split.opening and not _skips_thinking(text, split):
            missing_opening = layout.opening
        elif not text[0].isspace():
            text = _leading_blanks(layout.opening) + text
        spacing = "exact"

    prompt = prompt.removesuffix(empty_block) + missing_opening
    answer = _encode(codec, text, _split_again(text, markers), prompt, spacing)
    return GivenAnswer(answer, codec.with_prompt_ending(empty_block, missing_opening))


def _encode(codec: Codec, text: str, split: Split, prompt: str, spacing: Spacing) -> Answer:
    """Encode `text` with its thinking markers as tokens, and locate the thinking and answer in the decoded text."""
    vocabulary = codec.vocabulary
    protected = protect_all_but_markers(text, split, vocabulary.protect)
    ids = encode_protected_answer(codec, protected, prompt, spacing)
    decoded_length = len(vocabulary.decode(ids))

    # Tokenizing can add a space or drop characters (T5), so map a character offset by round-tripping the text up to it.
    def offset_after_decoding(offset: int) -> int:
        if offset == len(text):
            return decoded_length
        start = vocabulary.protected_prefix(protected, offset)
        # Append a letter, since whitespace alone would be encoded as an empty answer.
        if not start.strip():
            return len(vocabulary.decode(encode_protected_answer(codec, start + "a", prompt, spacing))) - 1
        return min(decoded_length, len(vocabulary.decode(encode_protected_answer(codec, start, prompt, spacing))))

    return Answer(tuple(ids), text[split.visible_start :], split.moved(offset_after_decoding))


def _thinking_layout(codec: Codec, markers: Markers, prompt: str, chat: bool) -> ThinkingLayout:
    """Find the text that the model puts around its thinking: from its chat template, or else the markers' defaults."""
    layout = codec.chat.thinking_layout if chat else None
    if layout and markers.closings[0] in layout.closing:
        return layout
    opening = markers.openings[0]
    closing = markers.closings[0]
    if closing.startswith("</"):  # models with such tags set their answer off by a blank line
        line_break = "\n" if prompt.endswith("\n") else ""
        return ThinkingLayout(opening + line_break, f"{line_break}{closing}\n\n")
    if opening[-1].isalpha():  # Gemma's opening marker ends in the name of a channel
        opening += "\n"
    return ThinkingLayout(opening, closing)


def _in_other_markers(text: str, split: Split, layout: ThinkingLayout, with_opening: bool) -> str:
    """Rewrite another model's answer with this model's thinking markers."""
    start, end = split.thinking
    opening = layout.opening if with_opening and split.opening else ""
    if split.closing is None:
        return opening + text[start:end]
    return opening + text[start:end] + layout.closing + text[split.visible_start :]


def _split_again(text: str, markers: Markers) -> Split:
    """Locate the thinking and the visible answer in a text that is known to begin with thinking."""
    split = split_thinking(text, opened=markers)
    assert split is not None
    return split


def _skips_thinking(text: str, split: Split) -> bool:
    """Whether the answer starts with a marker that skips thinking (gpt-oss's final channel), so needs no <think>."""
    direct = split.markers.direct
    return direct is not None and text.lstrip().startswith(direct)


def _opening_at_end(prompt: str, markers: Markers) -> str:
    """Return the marker, such as <think>, that `prompt` ends with, and the whitespace after it."""
    opening = max((one for one in markers.openings if prompt.rstrip().endswith(one)), key=len)
    return opening + _trailing_blanks(prompt)


def _leading_blanks(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]


def _trailing_blanks(text: str) -> str:
    return text[len(text.rstrip()) :]
