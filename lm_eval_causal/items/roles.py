"""Infers which document fields hold the question, the context and the options, once for a whole task."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.questions import Fields, as_text
from lm_eval_causal.items.emptying import Emptied
from lm_eval_causal.items.item import Item, texts_in, unpacked
from lm_eval_causal.items.options import OptionFinder
from lm_eval_causal.items.texts import words

_MOST_CATEGORIES = 10
_TAG = re.compile(r"[^\n.?!:。？！؟]{0,40}")  # a value such as "cause" or "High school", which is not a sentence


@dataclass(frozen=True)
class Roles:
    """The names of the document fields that play each role in a task's prompts, such as context or options."""

    main: str  # the field that comes first: the configured body or context, or else the longest over all documents
    body: str | None  # the field to truncate in a long prompt. None means each document's longest
    context: str | None
    options: frozenset[str]  # the fields with multiple-choice options, which are neither question nor context
    categories: frozenset[str] = frozenset()  # the fields with few distinct values, such as COPA's "cause"/"effect"
    tags: frozenset[str] = frozenset()  # the fields that only describe a question, such as its subject
    is_computed: bool = False  # whether the template computes the question, so that the fields alone do not show it


def named_options(named: str | Sequence[str] | None, documents: Sequence[Fields]) -> set[str]:
    """Return the document fields that the task setting `causal.options` names."""
    known = sorted({name for fields in documents for name in fields}) if named else []
    names = [named] if isinstance(named, str) else named or ()
    options = {field for name in names for field in _fields_under(name, "option field", known)}
    if options and options.issuperset(known):
        raise InputError("causal.options names every field of the prompt, which leaves no question. Name fewer.")
    return options


def decide_roles(
    documents: Sequence[Fields], finder: OptionFinder, body: str | None, context: str | None, options: Collection[str]
) -> Roles:
    """Infer which document fields are the question, context and options, unless the task's config names them."""
    has_choices = any(item.choices for item in finder.sample)
    total_lengths: Counter[str] = Counter()
    filled: Counter[str] = Counter()
    for fields in documents:
        total_lengths.update({name: text_length(value) for name, value in fields.items()})
        filled.update(name for name, value in fields.items() if value)
    # In multiple choice, average a field's length only where non-empty, so an optional passage is still the context.
    lengths = {name: total / ((has_choices and filled[name]) or 1) for name, total in sorted(total_lengths.items())}

    body = _longest_under(body, "body", lengths) if body else None
    context = _longest_under(context, "context", lengths) if context else None
    options = options or _option_fields(finder) - {body, context}
    if all(name in options for name in lengths):
        options = ()
    others = [name for name in lengths if name not in options]
    main = body or context or max(others, key=lengths.__getitem__)
    values = {name: [fields.get(name) for fields in documents] for name in others}
    categories = {name for name in others if name != main and _is_category(values[name])}
    if not has_choices:
        return Roles(main, body, context, frozenset(options), frozenset(categories))

    unshown = {name for name in others if not _is_shown(name, finder.sample)}
    tags = {name for name in (categories | unshown) - {main} if all(map(_is_tag, values[name]))}
    asked = [name for name in others if name not in tags]
    is_computed = not unshown.isdisjoint(asked) or not any(lengths[name] for name in asked)
    return Roles(main, body, context, frozenset(options), frozenset(categories), frozenset(tags), is_computed)


def text_length(value: Any) -> int:
    """Return the length of a string or list field in characters. A number counts as 0, since it cannot be truncated."""
    return len(as_text(value)) if isinstance(value, str | list) else 0


def _option_fields(finder: OptionFinder) -> set[str]:
    """Find the fields that contain only options, in most of the sampled items where they are not empty."""
    votes: Counter[str] = Counter()
    for item in finder.sample:
        real = Emptied.nothing(item, finder)
        for name, value in item.fields.items():
            if any(texts_in(value)):
                votes[name] += 1 if real.holds_only_options(name) else -1
    return {name for name, balance in votes.items() if balance > 0}


def _is_shown(name: str, sample: Sequence[Item]) -> bool:
    """Whether most of the words of the field `name` appear in the sampled items' prompts."""
    balance = 0
    for item in sample:
        shown = set(words(item.text.casefold()))
        value = item.fields.get(name)
        if unpacked(value) is not value:  # a printed list, of which the prompt shows parts
            return False
        for one in value if isinstance(value, list) else [value]:
            balance += sum(1 if word in shown else -1 for word in words("" if one is None else str(one).casefold()))
    return balance >= 0


def _is_tag(value: Any) -> bool:
    return value is None or (isinstance(value, str) and bool(_TAG.fullmatch(value)))


def _is_category(values: Sequence[Any]) -> bool:
    return len({as_text(value) for value in values}) <= min(_MOST_CATEGORIES, len(values) / 2)


def _longest_under(name: str, role: str, lengths: Mapping[str, float]) -> str:
    return max(_fields_under(name, role, lengths), key=lengths.__getitem__)


def _fields_under(name: str, role: str, known: Collection[str]) -> list[str]:
    """Return the field called `name`, or the fields nested under it, such as `name.text`. Raises if there are none."""
    found = [field for field in known if field == name or field.startswith(f"{name}.")]
    if not found:
        raise InputError(f"The {role} {name!r} is not in the prompt, which uses {', '.join(known)}. Name one.")
    return found
