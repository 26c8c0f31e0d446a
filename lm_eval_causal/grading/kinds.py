"""Deciding from a task's documents what kind of answer it asks for."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from lm_eval_causal.grading.choices import yes_no_at
from lm_eval_causal.grading.quantities import canonical, is_mathematics
from lm_eval_causal.grading.question import Kind, Question
from lm_eval_causal.grading.reader import statements
from lm_eval_causal.items.item import Item, texts_in
from lm_eval_causal.items.labels import bare_labels, behind_labels, is_sequence

_READABLE_SHARE = 0.9  # of a task's targets, for it to count as one of a kind
_SAMPLE = 20  # documents on which each kind is tried first
# The first labels of a list. Later ones are found by their code points.
_ALPHABETS = (
    "AB",
    "ab",
    "12",
    "01",
    "ＡＢ",
    "①②",
    "АБ",
    "аб",
    "ΑΒ",
    "αβ",
    "कख",
    "أبجد",
    "กขคง",
    "甲乙丙丁",
    "가나다라",
)


class Document(NamedTuple):
    """A document as a log holds it: its fields, its whole prompt, and each accepted target as text."""

    doc: Mapping[str, Any]
    prompt: str
    targets: Sequence[str]


class TaskAnswers(NamedTuple):
    """How to read a task's answers.

    Attributes:
        kind: The task's kind of answer.
        questions: One for each document. A document whose target is not of the task's kind has the kind "text".
        reason: Why the answers are not readable, where the kind is "text".
    """

    kind: Kind
    questions: list[Question]
    reason: str = ""


def find_kind(documents: Sequence[Document]) -> TaskAnswers:
    """Decide a task's kind of answer, which nearly all of its targets must be readable as."""
    texts = [_own_question(document) for document in documents]
    unreadable = [Question("text", text=text) for text in texts]
    targets = {target.strip() for document in documents for target in document.targets}
    if targets <= {"", "0"}:  # tasks that check a format or run code have a placeholder
        return TaskAnswers("text", unreadable, "the task has no targets to compare answers with")

    own_labels = sorted({bare_labels([target, ""])[0] for target in targets})
    alphabets: list[Sequence[str]] = [*_ALPHABETS, *([own_labels] if _are_labels(own_labels) else [])]
    candidates: list[tuple[Kind, Sequence[str]]] = [("option", labels) for labels in alphabets]
    candidates += [("yes_no", ()), ("number", ())]
    everything = range(len(documents))
    for kind, labels in candidates:
        sample = everything[:: len(documents) // _SAMPLE + 1]
        if 2 * sum(bool(_question(documents[i], texts[i], kind, labels)) for i in sample) < len(sample):
            continue
        questions = [_question(documents[i], texts[i], kind, labels) for i in everything]
        if sum(map(bool, questions)) >= _READABLE_SHARE * len(documents):
            return TaskAnswers(kind, [one or other for one, other in zip(questions, unreadable, strict=True)])
    return TaskAnswers("text", unreadable, "its targets are not listed options, numbers, expressions, or yes or no")


def read_target(target: str, question: Question) -> str | None:
    """Write a target in the canonical form of a stated answer. It may be a worked solution."""
    target = target.strip()
    if question.kind == "text":
        return None
    if question.kind == "option":
        label = bare_labels([target, ""])[0]
        if label in question.options:
            return label
        labels = [
            key for key, text in question.options.items() if target in (text, f"{key}. {text}", f"({key}) {text}")
        ]
        if len(labels) == 1:
            return labels[0]
    elif question.kind == "yes_no":
        if (stated := yes_no_at(target, 0)) and stated.span == (0, len(target.rstrip(".。"))):
            return stated.text
    elif is_mathematics(target) and "\\boxed" not in target:
        return canonical(target) or None
    solution = [stated.text for _, stated in statements(target, question)]
    return solution[-1] or None if solution else None


def _are_labels(labels: Sequence[str]) -> bool:
    is_new = 1 < len(labels) <= 26 and not any(labels[0] in alphabet for alphabet in _ALPHABETS)
    return is_new and (is_sequence(labels) or all(len(label) == 1 for label in labels)) and not labels[0].isascii()


def _own_question(document: Document) -> str:
    """Cut the few-shot examples off a prompt, at the blank line before the document's longest text in it."""
    prompt = document.prompt
    for text in sorted(texts_in(document.doc), key=len, reverse=True):
        if (start := prompt.rfind(text)) >= 0:
            return prompt[max(prompt.rfind("\n\n", 0, start), 0) :]
    return prompt


def _question(document: Document, text: str, kind: Kind, labels: Sequence[str]) -> Question | None:
    """Make a document's question of this kind, if one of its targets can be read as such."""
    options = {}
    if kind == "option":
        item = Item(document.doc, {}, (), lambda _: text)
        listing = behind_labels(text, list(labels), item, lambda _: False)
        if listing is None:
            return None
        options = dict(zip(listing.labels, listing.options, strict=True))
        if not listing.is_certain and sum(option in item.all_texts for option in options.values()) < 2:
            lines = sum(bool(re.search(rf"^\W?{re.escape(label)}\W", text, re.M)) for label in options)
            if lines < len(options):  # numbers within a sentence are seldom labels
                return None
    question = Question(kind, options, text)
    return question if any(read_target(target, question) for target in document.targets) else None
