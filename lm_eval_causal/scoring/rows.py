"""A user's own rows as a `Job`, checked before any model loads."""

import re
from collections import Counter
from collections.abc import Sequence

from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.core.description import DataDescription
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.core.options import Options
from lm_eval_causal.core.pools import Pools
from lm_eval_causal.core.questions import Fields, Messages, Question
from lm_eval_causal.data.columns import Row
from lm_eval_causal.scoring.job import Item, Job, signature

_SLOT = re.compile(r"\{\{\s*(question|context)\s*\}\}|\{(question|context)\}")


def job_from_rows(
    rows: Sequence[Row], source: str, options: Options, decoding: Decoding, template: str | None, chat: bool
) -> Job:
    with_context, with_references = any(row.context for row in rows), any(row.references for row in rows)
    wording = _checked(template, with_context)

    def render(fields: Fields) -> str | Messages:
        text = _SLOT.sub(lambda slot: fields[slot[1] or slot[2]], wording)
        return [{"role": "user", "content": text}] if chat else text

    items, questions = [], dict[str, Question]()
    asked: Counter[str] = Counter()
    for row in rows:
        context = {"context": row.context or ""} if with_context else {}
        question = Question({**context, "question": row.question}, render)
        question = questions.setdefault(question.id, question)
        labels = {"system": row.system, "ratings": dict(row.ratings)}
        references, draw = row.references if with_references else None, asked[question.id] * (row.answer is None)
        items.append(Item(row.id, question, row.answer, references, draw=draw, labels=labels))
        asked[question.id] += 1
    pools = Pools(questions, options.pool_size, options.pool_seed)
    # Given answers are left out of the fingerprint, so that files of two systems' answers rank together.
    data = fingerprint(sorted({(item.question.id, tuple(item.references or ())) for item in items}), digits=12)
    generates = decoding if rows[0].answer is None else None
    signed = signature(data, fingerprint(wording, digits=12), pools, options, generates)
    about = DataDescription(source, len(rows), num_docs="all")
    return Job("score", items, questions, pools, options, decoding, signed, about, "chat" if chat else "base", wording)


def _checked(template: str | None, with_context: bool) -> str:
    if template is None:
        return "{context}\n\n{question}" if with_context else "{question}"
    slots = {double or single for double, single in _SLOT.findall(template)}
    if "question" not in slots:
        raise InputError(f"The template {template!r} has no {{question}}. Write it where the question belongs.")
    if with_context and "context" not in slots:
        raise InputError("The rows have a context, but the template has no {context}. Write it where it belongs.")
    if "context" in slots and not with_context:
        raise InputError("The template has {context}, but no row has one. Give contexts, or take it out.")
    return template
