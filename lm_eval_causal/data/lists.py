"""Questions and answers given as Python lists, checked as a file's rows are."""

from collections.abc import Iterable, Mapping
from typing import Any

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.data.formats.data_file import check_text
from lm_eval_causal.data.rows import Row, context_fields


def rows_from_lists(
    questions: Iterable[str],
    answers: Iterable[str] | None = None,
    contexts: Iterable[str | Iterable[str] | None] | None = None,
    references: Iterable[str | Iterable[str] | None] | None = None,
    ids: Iterable[Any] | None = None,
) -> list[Row]:
    asked = _listed("questions", questions)
    given = {"answers": answers, "contexts": contexts, "references": references, "ids": ids}
    columns = {name: _listed(name, values) for name, values in given.items() if values is not None}
    for name, values in columns.items():
        if len(values) != len(asked):
            raise InputError(f"There are {len(asked)} questions but {len(values)} {name}. Give one for each question.")
    rows = []
    for index, question in enumerate(asked):
        if not _text(question, f"questions[{index}]").strip():
            raise InputError(f"questions[{index}] is empty. Fill it in, or leave it out.")
        answer = _text(columns["answers"][index], f"answers[{index}]") if "answers" in columns else None
        context = columns["contexts"][index] if "contexts" in columns else None
        if isinstance(context, Iterable) and not isinstance(context, str):
            context = [_text(one, f"a passage of contexts[{index}]") for one in _listed(f"contexts[{index}]", context)]
        elif context is not None:
            _text(context, f"contexts[{index}]")
        known = columns["references"][index] if "references" in columns else None
        known = [] if known is None else [known] if isinstance(known, str) else _listed(f"references[{index}]", known)
        texts = tuple(text for text in known if _text(text, f"references[{index}]").strip())
        name = str(columns["ids"][index]) if "ids" in columns else str(index)
        rows.append(
            Row(name, question, answer=answer, references=texts, system=None, ratings={}, **context_fields(context))
        )
    return rows


def _listed(name: str, values: Any) -> list[Any]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"{name} must be a list, not {type(values).__name__}. Put a single one in brackets.")
    return list(values)


def _text(value: Any, where: str) -> str:
    if not isinstance(value, str):
        raise InputError(f"{where} must be a string, not {type(value).__name__}. Use '' where it is empty.")
    check_text(value, where)
    return value
