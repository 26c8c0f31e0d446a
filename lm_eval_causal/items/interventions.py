"""Building an item's modified prompts (question removed, options reordered), and verifying each final prompt."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from lm_eval_causal.core.errors import LeftOut
from lm_eval_causal.items import fields, reasons
from lm_eval_causal.items.blind import Blinder
from lm_eval_causal.items.emptying import Emptied
from lm_eval_causal.items.fields import Doc
from lm_eval_causal.items.item import texts_in
from lm_eval_causal.items.options import option_texts
from lm_eval_causal.items.texts import count, normalized, words

_SHORTEST_DISTINCTIVE = 12  # bytes: a shorter text may occur elsewhere in a prompt by accident
_LONGEST_CATEGORY = 60  # characters


@dataclass(frozen=True)
class Interventions:
    """Builds one item's prompts with the question removed or options reordered. Raises `LeftOut` if an edit fails.

    Attributes:
        blinder: Removes the question from the prompts of the item's task.
        real: The item as it is.
        examples: Its few-shot examples.
        embed: Builds a whole prompt from an item's text and examples, with any system prompt and chat template.
    """

    blinder: Blinder
    real: Emptied
    examples: Sequence[Doc]
    embed: Callable[[str, Sequence[Doc]], str]

    def blind_prompt(self) -> str:
        """Build the prompt with all the options and nothing of the question."""
        text = self.blinder.blind_text(self.real)
        return self._verified(text, self.blinder.options(self.real), self._question_fields)

    def prompt_without(self, name: str) -> str:
        """Build the item's full prompt with the field `name` emptied."""
        text = self.blinder.text_without(self.real, name)
        return self._verified(text, self.real.listing.options if self.real.listing else [], [name])

    def reordered_prompt(self, order: Sequence[int]) -> str:
        """Build the prompt with the options reordered. `order[i]` is the index of the option to show at position i."""
        listing = self.real.listing
        if listing is None:
            raise LeftOut(reasons.NOT_LISTED)
        if not (listing.is_delimited and all(listing.options) and sorted(order) == list(range(len(listing.spans)))):
            raise LeftOut(reasons.NOT_MOVABLE)
        moved = [listing.options[index] for index in order]
        text = self.real.text
        for (start, end), option in reversed(list(zip(listing.spans, moved, strict=True))):
            text = text[:start] + option + text[end:]
        found = self.blinder.finder.search(self.real.item, text)
        if found is None or (found.labels, found.options) != (listing.labels, moved):
            raise LeftOut(reasons.NOT_MOVABLE)
        prompt = self._embedded(text, self.examples)
        if found.whole not in prompt:  # a chat template may change its messages
            raise LeftOut(reasons.NOT_MOVABLE)
        return prompt

    def is_own_example(self) -> bool:
        """Whether a few-shot example has the item's question and options, and so gives the answer away."""
        item = self.real.item
        has_own_options = self.real.listing or not self.blinder.finder.has_fixed_choices(item)
        options = option_texts(item, self.real.listing) if has_own_options else []
        own_options = [normalized(one) for one in options if not self.blinder.finder.is_template(one)]
        for example in self.examples:
            if example == item.doc:
                return True
            if self._asks_the_same(example):
                text = normalized(" ".join(texts_in(example)))
                if all(count(text, option) for option in own_options if option):
                    return True
        return False

    def _verified(self, text: str, options: Sequence[str], removed: Collection[str]) -> str:
        """Build the full prompt around the edited `text`, dropping few-shot examples that repeat a `removed` field."""
        parts = self._distinctive_texts(removed)
        own_options = [normalized(option) for option in options]
        for scored in (own_options, [normalized(choice) for choice in self.real.item.choices]):
            if len(scored) > 1 and any(all(count(option, part) for option in scored) for part in parts):
                raise LeftOut(reasons.QUESTION_IN_OPTIONS)

        def holds_the_question(prompt: str) -> bool:
            prompt = normalized(prompt)
            return any(count(prompt, part) > sum(count(option, part) for option in own_options) for part in parts)

        examples = [example for example in self.examples if not self._asks_the_same(example)]
        prompt = self._embedded(text, examples)
        if holds_the_question(prompt):
            examples = [example for example in examples if not holds_the_question(self._embedded(text, [example]))]
            prompt = self._embedded(text, examples)
            if holds_the_question(prompt):
                raise LeftOut(reasons.QUESTION_ELSEWHERE)
        if not all(option in prompt for option in options):  # a chat template may change its messages
            raise LeftOut(reasons.NOT_REMOVABLE)
        return prompt

    def _embedded(self, text: str, examples: Sequence[Doc]) -> str:
        try:
            return self.embed(text, examples)
        except Exception as error:  # a chat template may refuse an empty turn in any way
            raise LeftOut(reasons.NOT_REMOVABLE) from error

    @cached_property
    def _question_fields(self) -> list[str]:
        return [name for name in self.real.item.fields if name not in self.blinder.roles.options]

    @cached_property
    def _question(self) -> list[str]:
        return [normalized(text) for name in self._question_fields for text in texts_in(self.real.item.fields[name])]

    def _asks_the_same(self, example: Doc) -> bool:
        item = self.real.item
        with suppress(LookupError, TypeError):  # an example may be laid out in another way
            theirs = fields.read(example, {name: item.paths[name] for name in self._question_fields})
            return bool(self._question) and list(map(normalized, texts_in(theirs))) == self._question
        return bool(self._question) and set(map(normalized, texts_in(example))).issuperset(self._question)

    def _distinctive_texts(self, names: Collection[str]) -> list[str]:
        """Collect the texts in the fields `names` that are specific to this item, not subjects or instructions."""
        listing = self.real.listing
        found = []
        for name in names:
            is_category = name in self.blinder.roles.categories
            for text in texts_in(self.real.item.fields[name]):
                if (is_category and len(text) <= _LONGEST_CATEGORY) or text not in self.real.text:
                    continue
                for part in text.split(listing.whole) if listing else [text]:
                    is_long = len(part.strip().encode()) >= _SHORTEST_DISTINCTIVE and len(words(part)) > 1
                    if is_long and not self.blinder.finder.is_shared_value(part.strip()):
                        found.append(normalized(part))
        return found
