"""Messages through a model's chat template."""

from collections.abc import Mapping
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from jinja2 import TemplateError

from lm_eval_causal.core.errors import InputError, ModelError
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.core.questions import Messages
from lm_eval_causal.prompts.vocabulary import Vocabulary

# A template that prints today's date would change the scores daily. This macro, put before it, gives it a fixed day.
_DAY = datetime(2024, 7, 26)  # Llama 3.1's default
_FIXED_DAY = "".join(f"|replace('%{code}', '{_DAY.strftime('%' + code)}')" for code in "aAbBcdeFHIjmMpSTwxXyYzZ")
_FIXED_NOW = "{% macro strftime_now(text) %}{{ text|replace('%-', '%')" + _FIXED_DAY + " }}{% endmacro %}\n"


class EncodedText(str):
    """A prompt whose ids cannot be had from its text."""

    ids: list[int]


class TurnLayout(NamedTuple):
    opening: str  # the end of every prompt: what follows the user's words
    preamble: str  # what a finished turn has between that and the answer, such as an empty thinking block
    space: str  # what the answer itself then begins with


class ChatTemplate:
    def __init__(self, vocabulary: Vocabulary, arguments: Mapping[str, Any] | None) -> None:
        self._vocabulary, self._arguments = vocabulary, arguments
        self.exists = bool(vocabulary.chat_template) or vocabulary.encodes_messages

    @property
    def fingerprint(self) -> str:
        arguments = [] if self._arguments is None else [self._arguments]
        return fingerprint(self._vocabulary.chat_template, *arguments, digits=12)

    def render(self, messages: Messages, add_generation_prompt: bool = True, **defaults: Any) -> str:
        """Without `add_generation_prompt`, the last message is left open, to be continued."""
        ending = {"add_generation_prompt": add_generation_prompt, "continue_final_message": not add_generation_prompt}
        try:
            return self._apply(messages, **ending, **defaults)
        except TemplateError as error:
            raise ModelError(
                f"The model's chat template fails ({error}). Change the turns, or run without it."
            ) from error

    @cached_property
    def layout(self) -> TurnLayout | None:
        """How the template writes an assistant's turn; None where it does not extend the prompt."""
        if not self._vocabulary.chat_template:
            return None
        turns = [{"role": "user", "content": "QQQ"}, {"role": "assistant", "content": "AAA"}]
        try:
            prompt, whole = self._apply(turns[:1], add_generation_prompt=True), self._apply(turns)
        except TemplateError:
            return None
        opening, between = prompt.rpartition("QQQ")[2], whole.rpartition("QQQ")[2].partition("AAA")[0]
        if not opening or not between.startswith(opening):
            return None
        added = between.removeprefix(opening)
        preamble = added.rstrip(" ") if added.strip() else ""
        return TurnLayout(opening, preamble, added.removeprefix(preamble))

    def _apply(self, messages: Messages, **options: Any) -> str:
        vocabulary, tokenizer = self._vocabulary, self._vocabulary.tokenizer
        if not self.exists:
            raise InputError(f"{tokenizer.name_or_path} has no chat template. Run without one, or use a chat model.")
        if not vocabulary.encodes_messages:
            options |= dict(self._arguments or {})
            named = options.get("chat_template", None if tokenizer.chat_template else vocabulary.chat_template)
            template = tokenizer.get_chat_template(named)
            options["chat_template"] = _FIXED_NOW * ("strftime_now" in template) + template
            return tokenizer.apply_chat_template(messages, tokenize=False, **options)
        plain = [message | {"content": vocabulary.unprotect(message["content"])} for message in messages]
        continues = options.get("continue_final_message", False)
        ids = tokenizer.apply_chat_template(plain, continue_final_message=continues, return_dict=False)
        text = EncodedText(vocabulary.decode(ids))
        text.ids = ids
        return text
