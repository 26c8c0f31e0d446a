"""Infers from a task's documents whether its answers are options, numbers, yes or no, or free text."""

import re
from collections.abc import Mapping, Sequence
from string import ascii_lowercase, ascii_uppercase
from typing import Any, NamedTuple

from lm_eval_causal.core.answer_forms import AnswerForm, AnswerKind
from lm_eval_causal.grading.choices import yes_no_at
from lm_eval_causal.grading.quantities import canonical, is_mathematics
from lm_eval_causal.grading.reader import statements
from lm_eval_causal.items.item import Item, texts_in
from lm_eval_causal.items.labels import bare_labels, behind_labels

_READABLE_SHARE = 0.9  # a task has an answer kind, such as number, if this share of its targets parse as that kind
_SAMPLE = 20  # documents on which each kind is tried first
_ALPHABETS = (
    *(ascii_uppercase, ascii_lowercase, "123456789", "0123456789", "ＡＢＣＤＥ", "①②③④⑤", "АБВГДЕ", "абвгде", "ΑΒΓΔΕ"),
    *("αβγδε", "कखगघङ", "أبجد", "אבגדה", "กขคงจ", "甲乙丙丁戊", "가나다라마", "アイウエオ"),
)
_LABELLED_LINE = re.compile(r"^[ \t]?[(\[（]?(\w)[.):：．、）\]][ \t]*(?=\S)(.*)", re.M)


class PromptedDoc(NamedTuple):
    """A document as a log holds it: its fields, its whole prompt, and each accepted target as text."""

    doc: Mapping[str, Any]
    prompt: str
    targets: Sequence[str]


class TaskAnswers(NamedTuple):
    """How to parse a task's answers: as options, numbers, yes or no, or not at all (free text).

    Attributes:
        kind: The task's kind of answer.
        forms: One for each document. A document whose target is not of the task's kind has the kind "text".
        reason: Why the answers are not readable, where the kind is "text".
    """

    kind: AnswerKind
    forms: list[AnswerForm]
    reason: str = ""


def find_kind(documents: Sequence[PromptedDoc]) -> TaskAnswers:
    """Infer whether a task's answers are options, yes/no or numbers, if nearly all gold answers are. Else free text."""
    texts = [_own_question(document) for document in documents]
    unreadable = [AnswerForm("text", text=text) for text in texts]
    targets = {target.strip() for document in documents for target in document.targets}
    if targets <= {"", "0"}:  # tasks that check a format or run code have a placeholder
        return TaskAnswers("text", unreadable, "the task has no targets to compare answers with")

    alphabets = list(_ALPHABETS)
    own_labels = sorted({bare_labels([target, ""])[0] for target in targets})
    if len(own_labels) > 1 and all(len(label) == 1 and not label.isascii() for label in own_labels):
        alphabets.append("".join(own_labels))
    candidates: list[tuple[AnswerKind, str]] = [("option", alphabet) for alphabet in alphabets]
    candidates += [("yes_no", ""), ("number", "")]
    everything = range(len(documents))
    for kind, alphabet in candidates:
        sample = everything[:: len(documents) // _SAMPLE + 1]
        if 2 * sum(bool(_question(documents[i], texts[i], kind, alphabet)) for i in sample) < len(sample):
            continue
        forms = [_question(documents[i], texts[i], kind, alphabet) for i in everything]
        if sum(map(bool, forms)) >= _READABLE_SHARE * len(documents):
            return TaskAnswers(kind, [one or other for one, other in zip(forms, unreadable, strict=True)])
    return TaskAnswers("text", unreadable, "its targets are not listed options, numbers, expressions, or yes or no")


def read_target(target: str, form: AnswerForm) -> str | None:
    """Normalise a gold target, which may be a worked solution, to the form of a parsed answer, such as "B" or "42"."""
    target = target.strip()
    if form.kind == "text":
        return None
    if form.kind == "option":
        label = bare_labels([target, ""])[0]
        if label in form.options:
            return label
        labels = [key for key, text in form.options.items() if target in (text, f"{key}. {text}", f"({key}) {text}")]
        if len(labels) == 1:
            return labels[0]
    elif form.kind == "yes_no":
        if (stated := yes_no_at(target, 0)) and stated.span == (0, len(target.rstrip(".。"))):
            return stated.text
    elif is_mathematics(target) and "\\boxed" not in target:
        return canonical(target) or None
    solution = [stated.text for _, stated in statements(target, form)]
    return solution[-1] or None if solution else None


def _own_question(document: PromptedDoc) -> str:
    """Strip the few-shot examples from a prompt, cutting at the blank line before the document's longest field."""
    prompt = document.prompt
    for text in sorted(texts_in(document.doc), key=len, reverse=True):
        if (start := prompt.rfind(text)) >= 0:
            return prompt[max(prompt.rfind("\n\n", 0, start), 0) :]
    return prompt


def _question(document: PromptedDoc, text: str, kind: AnswerKind, alphabet: str) -> AnswerForm | None:
    """Build a document's expected answer format for `kind`, such as "number". None if no gold answer fits it."""
    options = _listed_options(document, text, alphabet) if alphabet else {}
    if alphabet and not options:
        return None
    form = AnswerForm(kind, options, text)
    return form if any(read_target(target, form) for target in document.targets) else None


def _listed_options(document: PromptedDoc, text: str, alphabet: str) -> dict[str, str]:
    """Parse a prompt's last option list as {label: text}. Prefers one option per line, as options may contain lists."""
    options: dict[str, str] = {}
    run: dict[str, str] = {}
    end = 0
    for line in _LABELLED_LINE.finditer(text):
        label, option = line.groups()
        if label == alphabet[0]:
            run = {}
        if alphabet.startswith(label, len(run)):
            run[label] = option.strip()
            if len(run) > 1:
                options, end = run, line.end()
    values = set(texts_in(document.doc))
    if (options and values.issuperset(options.values())) or alphabet[0] not in text:
        return options
    item = Item(dict(document.doc), {}, (), lambda _: text)
    first_labels = alphabet[:2] if alphabet.isascii() else alphabet[:4]
    later = behind_labels(text[end:], first_labels, item, lambda _: False) if options else None
    if later and values.issuperset(later.options):  # the lines were part of the question
        return dict(zip(later.labels, later.options, strict=True))
    listing = behind_labels(text, first_labels, item, lambda _: False)
    if (
        listing is None
        or len(listing.labels) < len(options)
        or not all(label in listing.whole for label in listing.labels)
    ):
        return options
    is_sure = options or listing.is_certain or values.issuperset(listing.options)
    return dict(zip(listing.labels, listing.options, strict=True)) if is_sure else {}
