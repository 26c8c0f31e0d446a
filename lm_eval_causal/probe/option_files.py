"""A user's own multiple-choice items, from a file. Yes-or-no items without a split are items with two options."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

from lm_eval_causal.backends.base import ScoreRequest
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.examples import Choices, TextQuery
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.data.cells import text
from lm_eval_causal.data.formats import DataFile
from lm_eval_causal.data.formats.data_file import listed
from lm_eval_causal.data.printed import unprinted
from lm_eval_causal.probe.items import TEST, TRAIN, yes_or_no
from lm_eval_causal.probe.option_items import OptionItem
from lm_eval_causal.prompts.codec import Codec

_NAMES = {
    "prompt": ("prompt", "question"),
    "options": ("options", "choices"),
    "label": ("label", "answer"),
    "split": ("split",),
    "group": ("group",),
}
COLUMN_NAMES = tuple(name for names in _NAMES.values() for name in names)


@dataclass(frozen=True)
class OptionRow:
    """One row of the file."""

    prompt: str
    options: Sequence[str]
    right: int
    group: str
    split: str | None


def needs_option_probe(table: DataFile) -> bool:
    """Whether the file has options, or leaves the folds to us."""
    return bool(table.matching(_NAMES["options"])) or not table.matching(_NAMES["split"])


def read_option_rows(table: DataFile) -> list[OptionRow]:
    """The columns prompt and label are needed. options, group and split are not."""
    columns = {}
    for role, names in _NAMES.items():
        found = table.matching(names)
        if len(found) > 1 or (not found and role in ("prompt", "label")):
            raise InputError(
                f"{table.path.name} needs one column named {' or '.join(names)}, and has {listed(table.columns)}."
            )
        if found:
            columns[role] = found[0]

    def cells(role: str) -> list[str]:
        values = [text(*table.cell(index, columns[role])).strip() for index in range(len(table.rows))]
        if "" in values:
            raise InputError(f"{table.where(values.index(''))}: the {role} is empty. Fill it in, or remove the row.")
        return values

    prompts = cells("prompt")
    places = [table.where(index) for index in range(len(prompts))]
    if "options" in columns:
        options = [_options(*table.cell(index, columns["options"])) for index in range(len(prompts))]
        rights = _right_options(cells("label"), options, places)
    else:
        options = [("No", "Yes")] * len(prompts)
        rights = [int(yes_or_no(label, place)) for label, place in zip(cells("label"), places, strict=True)]
    contents = [fingerprint(prompt, sorted(own)) for prompt, own in zip(prompts, options, strict=True)]
    groups = cells("group") if "group" in columns else contents
    splits = _checked_splits(cells("split"), groups, contents, places) if "split" in columns else [None] * len(prompts)
    return [OptionRow(*row) for row in zip(prompts, options, rights, groups, splits, strict=True)]


def _options(cell: Any, where: str) -> Sequence[str]:
    """A list, a printed one, or ARC's `{"text": [...]}`."""
    value = unprinted(cell, where)
    value = value.get("text") if isinstance(value, dict) else value
    options = [text(item, where).strip() for item in value] if isinstance(value, list) else []
    if len(options) < 2 or "" in options:
        raise InputError(f'{where} needs two or more options, none empty. Write them as a list: ["red", "blue"].')
    return options


def _right_options(labels: Sequence[str], options: Sequence[Sequence[str]], places: Sequence[str]) -> list[int]:
    """The labels are all texts, all letters or all numbers. Where several of those fit, they have to agree."""
    ways: dict[str, Callable[[Sequence[str]], Sequence[str]]] = {
        "the options' texts": lambda own: own,
        "letters": lambda own: list(ascii_uppercase[: len(own)]),
        "numbers from 0": lambda own: [str(number) for number in range(len(own))],
        "numbers from 1": lambda own: [str(number + 1) for number in range(len(own))],
    }
    readings = {
        way: [_matches(label, names_of(own)) for label, own in zip(labels, options, strict=True)]
        for way, names_of in ways.items()
    }
    fitting = {way: matches for way, matches in readings.items() if all(matches)}
    if not fitting:
        index = min(readings.values(), key=lambda matches: matches.count([])).index([])
        raise InputError(
            f"{places[index]}: {listed([labels[index]])} names none of its options. "
            "Write all the labels in one way: as letters, as the options' texts, or as numbers."
        )
    rights = []
    for index, place in enumerate(places):
        named = sorted({option for matches in fitting.values() for option in matches[index]})
        if len(named) > 1:
            unused = "numbers" if "letters" in fitting else "letters"
            cause = f", since the labels could be {' or '.join(fitting)}" if len(fitting) > 1 else ""
            raise InputError(
                f"{place}: {listed([labels[index]])} could name any of the options "
                f"{listed([options[index][option] for option in named])}{cause}. Write the labels as {unused}."
            )
        rights.append(named[0])
    return rights


def _matches(label: str, names: Sequence[str]) -> list[int]:
    """The indices of the names that equal the label. Letter case is ignored only where none equals it exactly."""
    exact = [index for index, name in enumerate(names) if name == label]
    return exact or [index for index, name in enumerate(names) if name.casefold() == label.casefold()]


def _checked_splits(
    cells: Sequence[str], groups: Sequence[str], contents: Sequence[str], places: Sequence[str]
) -> Sequence[str | None]:
    splits = [cell.casefold() for cell in cells]
    side_of: dict[str, str] = {}
    for split, group, content, place in zip(splits, groups, contents, places, strict=True):
        if split not in (TRAIN, TEST):
            raise InputError(f"{place}: {listed([split])} is no split. Write train or test, or remove the column.")
        if any(side_of.setdefault(key, split) != split for key in (group, content)):
            raise InputError(f"{place}: its group or prompt is on both sides of the split. Keep each on one side.")
    if TEST not in splits:
        raise InputError("No item has the split test. Add some, or remove the column to have folds made.")
    return splits


def rows_fingerprint(rows: Sequence[OptionRow]) -> str:
    """For the signature."""
    return fingerprint(sorted((row.prompt, row.options, row.right, row.group, row.split) for row in rows), digits=12)


def as_items(rows: Sequence[OptionRow], task: str, frame: Callable[[str], str], codec: Codec) -> list[OptionItem]:
    """Each option is scored as the continuation of `frame(prompt)`."""
    protect = codec.vocabulary.protect

    def queries(prompt: str, options: Sequence[str]) -> list[TextQuery]:
        framed = frame(protect(prompt))
        return [TextQuery(framed, ("" if framed[-1:].isspace() else " ") + protect(option)) for option in options]

    items = []
    for number, row in enumerate(rows, 1):
        own = queries(row.prompt, row.options)
        choices = Choices(labels=row.options, texts=row.options, right=[row.right], queries=own, judge=lambda _: {})
        about = {"id": str(number), "task": task, "cluster": row.group, "question": row.prompt}
        items.append(
            OptionItem(**about, context=None, choices=choices, blind=queries("", row.options), split=row.split)
        )
    return items


def encode(codec: Codec, query: TextQuery) -> ScoreRequest:
    """An option and its prompt as token ids. The prompt is never cut, since that could remove the evidence."""
    prompt = tuple(codec.encode_prompt(query.prompt.rstrip()))
    whole = tuple(codec.encode_prompt(query.prompt + query.continuation))
    limit = codec.info.description.context_length
    if limit and len(whole) > limit:
        raise InputError(f"An item takes {len(whole):,} tokens, and the model takes {limit:,}: {query.prompt[:60]!r}.")
    return ScoreRequest(prompt, whole[len(prompt) :])
