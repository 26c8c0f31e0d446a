"""Builds rows to score from Python lists of questions and answers, validated as an input file would be."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.data.formats.limits import check_text
from lm_eval_causal.data.passages import find_text, passage_text
from lm_eval_causal.data.rows import Row, context_fields


def rows_from_lists(
    questions: Iterable[str],
    answers: Iterable[str] | None = None,
    contexts: Iterable[Any] | None = None,
    references: Iterable[str | Iterable[str] | None] | None = None,
    ids: Iterable[Any] | None = None,
) -> list[Row]:
    """Build a row to score for each question. Every other argument is a list as long as `questions`, or None.

    Args:
        questions: The questions, none of which is empty.
        answers: The answers to score. Without them, the rows have none, and the model generates them.
        contexts: For each question a text, a list of passages, or None. A passage is a text, or a mapping or an object
            that holds one, such as a LangChain Document. An empty list says that nothing was retrieved.
        references: For each question a reference answer, several, or None.
        ids: A name for each row. By default its index.
    """
    question_list = _as_list(questions, "questions")
    given = {"answers": answers, "contexts": contexts, "references": references, "ids": ids}
    columns = {name: _as_list(values, name) for name, values in given.items() if values is not None}
    for name, values in columns.items():
        if len(values) != len(question_list):
            raise InputError(
                f"There are {len(question_list)} questions but {len(values)} {name}. Give one for each question."
            )
    return [
        _row(index, question, {name: values[index] for name, values in columns.items()})
        for index, question in enumerate(question_list)
    ]


def _row(index: int, question: Any, given: Mapping[str, Any]) -> Row:
    """Build the row for the question at `index`. `given` holds that question's answer, context, references and id."""
    if not _checked_string(question, f"questions[{index}]").strip():
        raise InputError(f"questions[{index}] is empty. Fill it in, or leave it out.")
    answer = _checked_string(given["answers"], f"answers[{index}]") if "answers" in given else None
    context = _context(given.get("contexts"), f"contexts[{index}]")
    references = _references(given.get("references"), f"references[{index}]")
    check_text({"question": question, "answer": answer, "context": context, "references": references}, f"Row {index}")
    row_id = str(given.get("ids", index))
    return Row(row_id, question, answer=answer, references=references, **context_fields(context))


def _context(value: Any, where: str) -> str | list[str] | None:
    """Read a context as a text, a list of passage texts, or None. NaN, pandas' missing value, gives None."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, str):
        return _checked_string(value, where)
    if isinstance(value, list | tuple):
        passages = list(value)
    elif isinstance(value, Mapping) or find_text(value, where) is not None:
        passages = [value]
    else:
        passages = _as_list(value, where)
    return [_checked_string(passage_text(passage, where), f"a passage of {where}") for passage in passages]


def _references(value: Any, where: str) -> tuple[str, ...]:
    """Read a question's references, and drop the empty ones."""
    if value is None:
        return ()
    references = [value] if isinstance(value, str) else _as_list(value, where)
    return tuple(reference for reference in references if _checked_string(reference, where).strip())


def _as_list(values: Any, where: str) -> list[Any]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"{where} must be a list, not {type(values).__name__}. Put a single one in brackets.")
    return list(values)


def _checked_string(value: Any, where: str) -> str:
    if not isinstance(value, str):
        raise InputError(f"{where} must be a string, not {type(value).__name__}. Use '' where it is empty.")
    check_text(value, where)
    return value
