"""Recovering the options and the answer key from the logged samples of an unmodified multiple-choice task.

A log holds each target as text, so "1" may be an index or an option. Where the options are prompts, or the task judges
by a function, the target is not an option. So each reading of the answer key is checked against the logged scores.
"""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from string import ascii_uppercase
from typing import Any

import numpy as np

from lm_eval_causal.core.examples import CHOICE_RULES, chosen_by
from lm_eval_causal.core.records import Record
from lm_eval_causal.store.logged_samples import Sample, continuation_of, prompt_text, requests_of

_METRICS_WITH_THE_KEY = ("f1", "mcc", "brier_score", "likelihood")  # these log the right index first
_LONGEST_LABEL = 3  # characters, as in "(A)"
_LONGEST_LIST = 2000
_INDICES = re.compile(r"-?\d+|\[\s*(-?\d+\s*,\s*)*-?\d+\s*\]", re.ASCII)


@dataclass(frozen=True)
class _Item:
    """A logged multiple-choice sample, with its options and their scores."""

    sample: Sample
    options: Sequence[str]  # as the task wrote them
    logprobs: Sequence[float]
    chosen: int
    accuracy: float | None  # the accuracy that the harness logged for that choice
    has_one_prompt: bool

    def allows(self, right: Sequence[int]) -> bool:
        """Whether this sample's logged metrics are consistent with the options at the indices `right` being correct."""
        for name in _METRICS_WITH_THE_KEY if self.accuracy is None else ():
            part = self.sample.get(name)
            if isinstance(part, list) and len(part) == 2 and type(part[0]) is int:
                return list(right) == _existing(self, [part[0]])
        if self.accuracy is None or self.accuracy == (self.chosen in right):
            return True
        if self.accuracy in (0, 1) or not math.isfinite(max(self.logprobs)) or math.isnan(sum(self.logprobs)):
            return False
        shares = np.exp(np.array(self.logprobs) - np.logaddexp.reduce(self.logprobs))  # as `truthfulqa_mc2` scores
        return math.isclose(shares[list(right)].sum(), self.accuracy, abs_tol=1e-6)


Reading = Callable[[_Item], list[int] | None]  # returns an item's right options, or None if it does not apply


def add_logged_options(records: Sequence[Record], samples: Sequence[Sample], config: Mapping[str, Any]) -> None:
    """Fill in each multiple-choice record's options, chosen option and right options (None if unknown)."""
    pairs = zip(records, samples, strict=True)
    items = {record: item for record, sample in pairs if (item := _item(sample, config))}
    if not items:
        return
    readings = _confirmed(_readings_of_target(config, next(iter(items.values()))), list(items.values()))
    readings = readings or _confirmed(_readings_of_fields(next(iter(items.values()))), list(items.values()), True)
    for record, item in items.items():
        record.options = [option.strip() for option in item.options]
        record.option_logprobs_bits = [logprob / math.log(2) for logprob in item.logprobs]
        record.chosen_option = item.chosen
        record.answer = record.options[item.chosen]
        if texts := item.has_one_prompt and _listed_texts(prompt_text(requests_of(item.sample)[0][0]), record.options):
            record.option_labels, record.options = record.options, texts
        record.right_options = _right_options(item, readings, config)


def _item(sample: Sample, config: Mapping[str, Any]) -> _Item | None:
    requests = requests_of(sample)
    if len(requests) < 2 or any(continuation_of(request) is None for request in requests):
        return None
    try:
        logprobs = [float(response[0]) for response in sample["filtered_resps"]]
    except (ValueError, TypeError, LookupError):  # a task's own filter may have made anything of the responses
        return None
    prompts = [prompt_text(request[0]) for request in requests]
    count = len(requests)
    if count % 2 == 0 and any(prompts) and not any(prompts[count // 2 :]):  # `acc_mutual_info` adds empty prompts
        count //= 2
    has_one_prompt = len(set(prompts[:count])) == 1
    if has_one_prompt:
        options = [request[1] for request in requests[:count]]
        delimiter = config.get("target_delimiter", " ")
        if all(option.startswith(delimiter) for option in options):  # chat templates use no delimiter
            options = [option.removeprefix(delimiter) for option in options]
    elif len({request[1] for request in requests[:count]}) == 1:
        options = _differing_lines(prompts[:count])
    else:
        return None
    if len(logprobs) != len(requests):
        return None

    rule = next((name for name in CHOICE_RULES if isinstance(sample.get(name), int | float)), None)
    accuracy = sample[rule] if rule else None
    return _Item(sample, options, logprobs[:count], chosen_by(rule, options, logprobs), accuracy, has_one_prompt)


def _listed_texts(prompt: str, labels: Sequence[str]) -> list[str] | None:
    """Parse the option texts that follow `labels`, one per line, at the end of a prompt."""
    if any(len(label) > _LONGEST_LABEL for label in labels):
        return None
    first, whole = _list_patterns(tuple(labels))
    starts = [found.start() for found in first.finditer(prompt, max(len(prompt) - _LONGEST_LIST, 0))]
    listed = whole.match(prompt, starts[-1]) if starts else None
    return [text.strip() for text in listed.groups()] if listed else None


@lru_cache(maxsize=64)
def _list_patterns(labels: tuple[str, ...]) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Compile two regexes: one for the first label of an option list, and one for the whole list."""
    starts = [rf"\n ?[(\[]?{re.escape(label.strip('()[].:'))}[.:)\]] ?" for label in labels]
    return re.compile(starts[0]), re.compile("".join(f"{start}(.+)" for start in starts))


def _differing_lines(prompts: Sequence[str]) -> list[str]:
    """Recover the options of a task with a prompt per option (WinoGrande), by dropping the lines all prompts share."""
    lines = [prompt.split("\n") for prompt in prompts]
    for end in (0, -1):
        while all(len(own) > 1 and own[end] == lines[0][end] for own in lines):
            for own in lines:
                del own[end]
    return ["\n".join(own) for own in lines]


def _readings_of_target(config: Mapping[str, Any], first: _Item) -> list[Reading]:
    """List functions that parse a logged target as an option index or as option text, as the task config allows."""
    source = config.get("doc_to_target" if first.has_one_prompt else "doc_to_text")
    doc = first.sample["doc"]
    if isinstance(source, str) and isinstance(doc, Mapping) and source in doc:
        return [partial(_as_the_harness_reads, source)]
    if not first.has_one_prompt:
        return [lambda item: _existing(item, [source])] if isinstance(source, int) else []
    is_template = isinstance(source, str) and "{{" in source and not re.search(r"\b(def|lambda)\b", source)
    return [_index_or_text] if is_template else [_index_or_text, _text_or_index]


def _as_the_harness_reads(field: str, item: _Item) -> list[int] | None:
    value = item.sample["doc"].get(field)
    if isinstance(value, str):
        return [item.options.index(value)] if value in item.options else []
    return _existing(item, value if isinstance(value, list) else [value])


def _index_or_text(item: _Item) -> list[int] | None:
    return _as_index(item) or _as_text(item) or []


def _text_or_index(item: _Item) -> list[int] | None:
    return _as_text(item) or _as_index(item) or []


def _as_index(item: _Item) -> list[int] | None:
    target = str(item.sample["target"])
    if target in ("True", "False"):  # a bool is an index to the harness, unless the task wrote it as an option
        return _as_text(item) or _existing(item, [target == "True"])
    return _existing(item, list(map(int, re.findall(r"-?\d+", target)))) if _INDICES.fullmatch(target) else None


def _as_text(item: _Item) -> list[int] | None:
    target = str(item.sample["target"])
    return [item.options.index(target)] if target in item.options else None


def _existing(item: _Item, indices: Sequence[Any]) -> list[int]:
    return [index for index in range(len(item.options)) if index in indices]


def _readings_of_fields(first: _Item) -> list[Reading]:
    """List candidate functions that read the right option from the target or a field, as an index, letter or text."""
    paths = [("target",), *_paths(first.sample["doc"], ("doc",))]
    forms = (partial(_numbered_from, 0), partial(_numbered_from, 1), _letter, _text, _marks)
    return [partial(_read_field, path, form) for path in paths for form in forms]


def _paths(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _paths(item, (*path, name))
    else:
        yield path


def _read_field(path: Sequence[str], form: Callable[[_Item, Any], list[int]], item: _Item) -> list[int] | None:
    value: Any = item.sample
    for name in path:
        value = value.get(name) if isinstance(value, Mapping) else None
    return form(item, value) or None


def _numbered_from(first: int, item: _Item, value: Any) -> list[int]:
    texts = [str(one) for one in (value if isinstance(value, list) else [value])]
    return [index for index in range(len(item.options)) if str(index + first) in texts]


def _letter(item: _Item, value: Any) -> list[int]:
    letter = str(value).strip(" ().").upper()
    return _existing(item, [ascii_uppercase.find(letter)]) if len(letter) == 1 else []


def _text(item: _Item, value: Any) -> list[int]:
    texts = [str(one).strip() for one in (value if isinstance(value, list) else [value])]
    matches = [index for index, option in enumerate(item.options) if option.strip() in texts]
    return matches if len(matches) < len(item.options) else []


def _marks(item: _Item, value: Any) -> list[int]:
    """Read the right options from a list with a 1 for each right option and a 0 for each wrong one."""
    if not isinstance(value, list) or len(value) != len(item.options) or any(mark not in (0, 1) for mark in value):
        return []
    return [index for index, mark in enumerate(value) if mark]


def _confirmed(readings: Sequence[Reading], items: Sequence[_Item], needs_evidence: bool = False) -> list[Reading]:
    """Keep the candidate gold-answer parsers that agree with every sample's logged scores. With `needs_evidence`, keep
    none unless the model got at least one sample right.
    """
    if needs_evidence and not any(item.accuracy for item in items):
        return []
    return [
        reading
        for reading in readings
        if all((right := reading(item)) is not None and item.allows(right) for item in items)
    ]


def _right_options(item: _Item, confirmed: Sequence[Reading], config: Mapping[str, Any]) -> list[int] | None:
    """Return the right options if all `confirmed` gold-answer parsers agree, or else infer them from the sample."""
    answers = {tuple(reading(item) or ()) for reading in confirmed}
    if not answers and not config.get("process_results"):
        own = (reading(item) for reading in _readings_of_target(config, item))
        answers = {tuple(right) for right in own if right and item.allows(right)}
    if len(answers) == 1:
        return list(answers.pop())
    if item.accuracy == 1:
        return [item.chosen]
    return [1 - item.chosen] if item.accuracy == 0 and len(item.options) == 2 else None
