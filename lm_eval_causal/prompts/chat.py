"""Renders messages with a model's chat template, and finds out how that template handles thinking."""

from collections.abc import Mapping
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from jinja2 import TemplateError

from lm_eval_causal.core.errors import InputError, ModelError
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.core.questions import Messages
from lm_eval_causal.prompts.vocabulary import Vocabulary
from lm_eval_causal.text.thinking import (
    Markers,
    markers_in,
    protect_all_but_markers,
    split_thinking,
    without_turn_tokens,
)

# A chat template that prints today's date would change scores daily, so a Jinja macro is prepended to fix the date.
_DAY = datetime(2024, 7, 26)  # Llama 3.1's default
_FIXED_DAY = "".join(f"|replace('%{code}', '{_DAY.strftime('%' + code)}')" for code in "aAbBcdeFHIjmMpSTwxXyYzZ")
_FIXED_NOW = "{% macro strftime_now(text) %}{{ text|replace('%-', '%')" + _FIXED_DAY + " }}{% endmacro %}\n"

# A template's format is found by rendering a sample conversation, and reading the text around these placeholders.
_QUESTION = "QQQ"
_THOUGHT = "TTT"
_ANSWER = "AAA"
_USER_TURN = {"role": "user", "content": _QUESTION}
_ASSISTANT_TURN = {"role": "assistant", "content": _ANSWER}
_THINKING_TURN = _ASSISTANT_TURN | dict.fromkeys(("reasoning_content", "reasoning", "thinking"), _THOUGHT)


class _Switch(NamedTuple):
    """An argument of chat templates that turns thinking on and off, with its value for each."""

    name: str
    on: bool | int | str
    off: bool | int | str


_SWITCHES = (
    _Switch("enable_thinking", True, False),  # Qwen, GLM, Nemotron, Gemma 4
    _Switch("thinking", True, False),  # DeepSeek-V3.1
    _Switch("reasoning", True, False),  # Command A
    _Switch("thinking_budget", -1, 0),  # Seed-OSS
    _Switch("reasoning_effort", "high", "none"),  # Mistral, Inkling
)
# Chat template arguments that control thinking. If the user sets any of them, we do not turn thinking on or off.
_THINKING_ARGUMENTS = (*(switch.name for switch in _SWITCHES), "thinking_mode")


class EncodedText(str):
    """A prompt string that carries its token ids, because encoding its text would not reproduce them."""

    ids: list[int]


class TurnLayout(NamedTuple):
    """The text that a chat template puts between the user's message and an assistant answer that has no thinking.

    Attributes:
        prompt_end: What follows the user's words in every prompt.
        preamble: What a finished turn has between that and the answer, such as an empty thinking block.
        space: The whitespace that the answer itself then begins with.
    """

    prompt_end: str
    preamble: str
    space: str


class ThinkingLayout(NamedTuple):
    """The text that a model writes before and after its thinking: markers such as <think>, with their whitespace.

    Attributes:
        opening: What stands before the thinking. It holds no marker where the prompt has opened the block.
        closing: What stands between the thinking and the visible answer.
    """

    opening: str
    closing: str


class ChatTemplate:
    """A model's chat template, with the arguments that it is rendered with.

    Args:
        vocabulary: The model's tokenizer.
        arguments: The user's arguments for the template, such as `enable_thinking`.
        thinking: Whether to turn thinking on or off, where the template has a switch for it and `arguments` make no
            choice. None leaves the template's own default.
        fixed_date: Whether a template that prints today's date gets the same day in every run.

    Attributes:
        exists: Whether the model has a chat template at all.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        arguments: Mapping[str, Any] | None,
        thinking: bool | None = None,
        fixed_date: bool = True,
    ) -> None:
        self._fixed_date = fixed_date
        self._vocabulary = vocabulary
        self._user_arguments = arguments
        self._thinking = thinking
        self.exists = bool(vocabulary.chat_template) or vocabulary.encodes_messages

    @property
    def fingerprint(self) -> str:
        """A hash of the template and of the arguments that it gets."""
        if self._arguments is None:
            return fingerprint(self._vocabulary.chat_template, digits=12)
        return fingerprint(self._vocabulary.chat_template, self._arguments, digits=12)

    def with_thinking_on(self) -> "ChatTemplate":
        """Return this template with thinking turned on, unless the user chose otherwise."""
        return ChatTemplate(self._vocabulary, self._user_arguments, thinking=True, fixed_date=self._fixed_date)

    def render(self, messages: Messages, add_generation_prompt: bool = True, **defaults: Any) -> str:
        """Turn a conversation into a prompt.

        Args:
            messages: The turns, with control tokens in users' text escaped by `Vocabulary.protect`.
            add_generation_prompt: Whether an assistant's turn is begun after the last message. Otherwise the last
                message is left open, to be continued.
            defaults: Arguments for the template, which count unless this object has a value for them.
        """
        options = {
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": not add_generation_prompt,
            **defaults,
            **(self._arguments or {}),
        }
        try:
            return self._apply([self._with_markers_restored(message) for message in messages], options)
        except TemplateError as error:
            raise ModelError(
                f"The model's chat template fails ({error}). Change the turns, or run without it."
            ) from error

    @cached_property
    def markers(self) -> Markers | None:
        """The thinking markers, such as <think> and </think>, that this template uses, if any."""
        return markers_in(self._source + (self._after_prompt(_THINKING_TURN) or ""))

    @cached_property
    def layout(self) -> TurnLayout | None:
        """The text that the template puts before an assistant's answer. None if adding an answer alters the prompt."""
        turn = self._after_prompt(_ASSISTANT_TURN)
        if turn is None:
            return None
        added = turn.partition(_ANSWER)[0]
        preamble = added.rstrip(" ") if added.strip() else ""
        return TurnLayout(self._prompt_end, preamble, added.removeprefix(preamble))

    @cached_property
    def thinking_layout(self) -> ThinkingLayout | None:
        """The text that the template puts around an assistant's thinking. None if it omits the thinking."""
        turn = self._after_prompt(_THINKING_TURN)
        if turn is None or _THOUGHT not in turn:
            return None
        opening, _, rest = turn.partition(_THOUGHT)
        return ThinkingLayout(opening, closing=rest.partition(_ANSWER)[0])

    @property
    def _source(self) -> str:
        """The template's source text, including any template that the user passed among the arguments."""
        named = (self._user_arguments or {}).get("chat_template") or ""
        return f"{named}{self._vocabulary.chat_template or ''}"

    @cached_property
    def _arguments(self) -> Mapping[str, Any] | None:
        """The user's template arguments, plus one such as `enable_thinking` if its default must be overridden."""
        given = dict(self._user_arguments or {})
        if self._thinking is None or any(given.get(name) is not None for name in _THINKING_ARGUMENTS):
            return self._user_arguments
        for switch in _SWITCHES:
            if not self._knows(switch):
                continue
            prompt_on = self._sample_prompt(given | {switch.name: switch.on})
            prompt_off = self._sample_prompt(given | {switch.name: switch.off})
            if prompt_on is None or prompt_off is None or prompt_on == prompt_off:
                continue
            thinks_by_default = self._sample_prompt(given) != prompt_off
            if thinks_by_default == self._thinking:
                return self._user_arguments
            return given | {switch.name: switch.on if self._thinking else switch.off}
        return self._user_arguments

    def _knows(self, switch: _Switch) -> bool:
        """Whether the template's source names this thinking argument and, for a string, its "off" value. The value is
        checked since gpt-oss's template prints any `reasoning_effort`, even an unsupported one.
        """
        if switch.name not in self._source:
            return False
        if isinstance(switch.off, str):
            return f"'{switch.off}'" in self._source or f'"{switch.off}"' in self._source
        return True

    @cached_property
    def _prompt_end(self) -> str:
        """The text that the template puts after the user's message in a prompt."""
        return (self._sample_prompt(self._arguments or {}) or "").rpartition(_QUESTION)[2]

    def _after_prompt(self, assistant_turn: dict[str, str]) -> str | None:
        """Return the text that a finished `assistant_turn` adds to the prompt. None if it changes the prompt's end."""
        conversation = self._sample([_USER_TURN, assistant_turn], self._arguments or {})
        if conversation is None or not self._prompt_end:
            return None
        after_question = conversation.rpartition(_QUESTION)[2]
        if not after_question.startswith(self._prompt_end):
            return None
        return after_question.removeprefix(self._prompt_end)

    def _sample_prompt(self, arguments: Mapping[str, Any]) -> str | None:
        return self._sample([_USER_TURN], {"add_generation_prompt": True, **arguments})

    def _sample(self, messages: Messages, options: Mapping[str, Any]) -> str | None:
        """Render a sample conversation; None where there is no template, or it refuses the sample."""
        if not self._vocabulary.chat_template:
            return None
        try:
            return self._apply(messages, options)
        except TemplateError:
            return None

    def _with_markers_restored(self, message: dict[str, str]) -> dict[str, str]:
        """Unescape markers such as <think> in an earlier assistant turn, so the template can strip its thinking."""
        content = message.get("content")
        if message["role"] != "assistant" or not isinstance(content, str):
            return message
        text = self._vocabulary.unprotect(content)
        if text == content:
            return message
        text = without_turn_tokens(text)
        split = split_thinking(text)
        if split is None or split.closing is None:
            return message
        if split.markers.direct:  # a template with channels writes them itself, and refuses them in a message
            return message | {"content": self._vocabulary.protect(text[split.visible_start :])}
        return message | {"content": protect_all_but_markers(text, split, self._vocabulary.protect)}

    def _apply(self, messages: Messages, options: Mapping[str, Any]) -> str:
        """Call the tokenizer's `apply_chat_template` with `options`."""
        tokenizer = self._vocabulary.tokenizer
        if not self.exists:
            raise InputError(f"{tokenizer.name_or_path} has no chat template. Run without one, or use a chat model.")
        if self._vocabulary.encodes_messages:
            return self._encode_messages(messages, options.get("continue_final_message", False))
        processor_template = None if tokenizer.chat_template else self._vocabulary.chat_template
        template = tokenizer.get_chat_template(options.get("chat_template", processor_template))
        if self._fixed_date and "strftime_now" in template:
            template = _FIXED_NOW + template
        return tokenizer.apply_chat_template(messages, tokenize=False, **{**options, "chat_template": template})

    def _encode_messages(self, messages: Messages, continue_final_message: bool) -> EncodedText:
        """Encode messages with mistral-common, which itself keeps users' text apart from control tokens."""
        vocabulary = self._vocabulary
        plain = [message | {"content": vocabulary.unprotect(message["content"])} for message in messages]
        ids = vocabulary.tokenizer.apply_chat_template(
            plain, continue_final_message=continue_final_message, return_dict=False
        )
        text = EncodedText(vocabulary.decode(ids))
        text.ids = ids
        return text
