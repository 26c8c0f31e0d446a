"""Builds a task's prompts with the harness's `fewshot_context`, from original or edited document fields."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, Self

from lm_eval.utils import warning_once

from lm_eval_causal.core.errors import InputError, ModelError
from lm_eval_causal.core.questions import Fields, Messages, Question
from lm_eval_causal.harness.config import CHOICE_TYPES
from lm_eval_causal.harness.documents import OPTION_PROMPTS, Document, item_of, rendering, scored_options
from lm_eval_causal.harness.fewshot import FewShot
from lm_eval_causal.items import fields
from lm_eval_causal.items.fields import Doc
from lm_eval_causal.items.item import PART_BREAK, texts_in
from lm_eval_causal.items.labels import CUE
from lm_eval_causal.items.roles import Roles, text_length
from lm_eval_causal.prompts.codec import Codec

log = logging.getLogger(__name__)

PromptText = str | list[str]  # several where each option is a prompt of its own


@dataclass(frozen=True, eq=False)
class PromptBuilder:
    """Builds a task's prompts, by default exactly as the harness does. `for_model` adapts them for our metrics.

    Attributes:
        task: The task, which is only read.
        roles: The roles of its fields.
        flags: The harness's system_instruction, apply_chat_template, fewshot_as_multiturn and chat_template.
        fewshot: The examples of each document.
        cut_from_start: As in `Question`.
        doc_to_text: A wording in place of the task's own, for the examples too.
        protect: Escapes special-token strings in the few-shot examples, so that they are tokenised as plain text.
    """

    task: Any
    roles: Roles
    flags: Mapping[str, Any]
    fewshot: FewShot
    cut_from_start: bool
    doc_to_text: Any = None
    protect: Callable[[Any], Any] = lambda value: value

    def for_model(self, codec: Codec, doc_to_text: Any) -> Self:
        """Return a copy for one model: its `doc_to_text` if any, special tokens escaped, a fixed chat template date."""
        flags = dict(self.flags)
        if flags.get("apply_chat_template"):
            flags["chat_template"] = partial(_render_chat, codec)
        return replace(self, flags=flags, doc_to_text=doc_to_text, protect=codec.vocabulary.protect)

    def prompt(self, document: Document) -> PromptText:
        """Build the document's unmodified prompt, with its few-shot examples."""
        if self.task.OUTPUT_TYPE == "multiple_choice":
            scored_options(self.task, document)  # names a document on which the harness would fail
        with rendering(self.task, document):
            return self.render(document, self.fewshot.examples(document, document), document.fields)

    def requests(self, document: Document) -> list[Any]:
        """The harness's requests for a document's options, or for its target."""
        flags = {name: self.flags.get(name) for name in ("apply_chat_template", "chat_template")}
        built = self.task.construct_requests(document.doc, self.prompt(document), **flags)
        return built if isinstance(built, list) else [built]

    def around(self, text: str, examples: Sequence[Doc]) -> str:
        """Build the full prompt, with few-shot `examples`, around an item's original or edited `text`."""
        description, turn, gen_prefix = self.protect(text.split(PART_BREAK))
        task = self.task
        doc: Doc = {}
        view = self._view(doc, examples)
        of_an_example = view.doc_to_text
        view.doc_to_text = lambda other, template=None: turn if other is doc else of_an_example(other, template)
        view.resolve_field = lambda other, template: (
            description if other is doc else task.resolve_field(other, template)
        )
        return view.fewshot_context(doc, num_fewshot=len(examples), gen_prefix=gen_prefix or None, **self.flags)

    def question(self, document: Document, in_pool_of: Document | None = None) -> Question:
        """Convert a document to an editable `Question`. If `in_pool_of` is given, use that document's few-shot set."""
        examples = self.fewshot.examples(document, in_pool_of or document)
        values = document.fields
        longest = max(values, key=lambda name: text_length(values[name]))
        render_option = partial(_OptionPrompt, self, document, examples)
        has_options = self.task.OUTPUT_TYPE in CHOICE_TYPES
        return Question(
            values,
            render_option(0) if has_options else partial(self.render, document, examples),
            body=self.roles.body if self.roles.body and self.roles.body in values else longest,
            context=self.roles.context if self.roles.context in values else None,
            options=tuple(name for name in values if name in self.roles.options),
            cut_from_start=self.cut_from_start,
            render_option=render_option if self.task.multiple_input else None,
            tags=self.roles.tags,
            wording=cache(partial(self._wording, document)) if self.roles.is_computed else None,
        )

    def render(self, document: Document, examples: Sequence[Doc], values: Fields) -> Any:
        """Render a document's prompt after the few-shot `examples`, with its field values replaced by `values`.

        A task's own template or function may fail in any way on changed values, so this falls back in steps.
        """

        def attempt(new_values: Fields, shorten: bool) -> PromptText:
            doc = fields.written(document.source, document.paths, new_values, shorten)
            return self._view(doc, examples).fewshot_context(
                doc, num_fewshot=len(examples), gen_prefix=self.task.doc_to_prefix(doc), **self.flags
            )

        for shorten in (True, False):  # the template may index a list by position
            with suppress(Exception):
                return attempt(values, shorten)
        is_baseline = values is not document.fields and not any(texts_in(values))
        if is_baseline and self.task.OUTPUT_TYPE in CHOICE_TYPES and OPTION_PROMPTS not in values:
            return self.around(self.task.documents.blinder.empty_text(item_of(self.task, document)), examples)
        # Rendering failed, so restore the fields that a template may compute with: numbers, options, then categories.
        kept = {name: value for name, value in document.fields.items() if self._is_structure(name, value)}
        with suppress(Exception):
            return attempt({**values, **kept}, shorten=False)
        kept |= {name: value for name, value in document.fields.items() if name in self.roles.categories}
        return attempt({**values, **kept}, shorten=False)

    def _is_structure(self, name: str, value: Any) -> bool:
        items = value if isinstance(value, list) else [value]
        return name in self.roles.options or not any(isinstance(item, str) for item in items)

    def _wording(self, document: Document) -> str:
        """Render a document's question text, without few-shot examples, the option list or a final "Answer:"."""
        try:
            with rendering(self.task, document):
                item = item_of(self.task, document)
                turn = item.text.split(PART_BREAK)[1]
        except InputError:  # it is reported if the document is evaluated
            return ""
        listing = self.task.documents.blinder.finder.find(item)
        lines = (turn.replace(listing.whole, "") if listing else turn).strip().split("\n")
        ends_with_cue = len(lines) > 1 and CUE.fullmatch(lines[-1])
        return "\n".join(lines[:-1] if ends_with_cue else lines).strip()

    def _view(self, doc: Doc, examples: Sequence[Doc]) -> Any:
        """Shallow-copy the task to use `examples` as its few-shot set, and never read `doc`'s target or options."""
        task = self.task

        def doc_to_target(other: Doc, template: Any = None) -> Any:
            return None if other is doc else task.doc_to_target(other, template)  # the prompt does not show its target

        def doc_to_choice(other: Doc, template: Any = None) -> Any:
            return doc.get(OPTION_PROMPTS) if other is doc else task.doc_to_choice(other, template)

        view = copy(task)
        view.sampler = SimpleNamespace(sample=lambda **_: self.protect(list(examples)))
        view.doc_to_target = doc_to_target
        view.doc_to_choice = doc_to_choice
        view.doc_to_text = lambda other, template=None: task.doc_to_text(other, self.doc_to_text or template)
        return view


@dataclass(slots=True, eq=False)
class _OptionPrompt:
    """Renders the prompt before an option, without trailing whitespace, which is scored as part of the option."""

    builder: PromptBuilder
    document: Document
    examples: Sequence[Doc]
    option: int
    blanks_at_end: str | None = None  # the unmodified prompt's trailing whitespace, once it is known

    def __call__(self, values: Fields) -> str:
        text = self._whole_prompt(values)
        if not text[-1:].isspace():
            return text
        if self.blanks_at_end is None:
            own = self._whole_prompt(self.document.fields)
            self.blanks_at_end = own[len(own.rstrip()) :]
        return text.removesuffix(self.blanks_at_end)

    def _whole_prompt(self, values: Fields) -> str:
        text = self.builder.render(self.document, self.examples, values)
        return text if isinstance(text, str) else text[self.option % len(text)]


def _render_chat(codec: Codec, messages: Messages, add_generation_prompt: bool = True) -> str:
    try:
        return codec.chat.render(messages, add_generation_prompt)
    except ModelError:
        if all(message["role"] != "system" for message in messages):
            raise
    warning_once(log, "The chat template refuses a system turn, so that is left out, as the stock `hf` model does.")
    return codec.chat.render([message for message in messages if message["role"] != "system"], add_generation_prompt)
