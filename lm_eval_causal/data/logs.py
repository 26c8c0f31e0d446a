"""The columns of a log that hold more than one text: retrieved passages, and conversations."""

from __future__ import annotations

import logging
from typing import Any

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.data.cells import text
from lm_eval_causal.data.conversations import Conversation, read_conversation, read_prompt
from lm_eval_causal.data.formats import DataFile
from lm_eval_causal.data.printed_lists import looks_like_list, parse_list

log = logging.getLogger(__name__)

_ALWAYS_LISTS = ("retrieved_contexts", "contexts", "messages")


def read_contexts(table: DataFile, column: str) -> list[str | list[str]]:
    """Each row's text, or list of passages."""
    return [
        [text(one, where) for one in cell] if isinstance(cell, list) else text(cell, where)
        for cell, where in _cells(table, column)
    ]


def read_conversations(table: DataFile, column: str, answers: str | None) -> list[Conversation] | None:
    """None where the column holds plain questions. `answers` names the column of answers, if there is one."""
    cells = _cells(table, column) if table.matching(_ALWAYS_LISTS).count(column) else _as_they_are(table, column)
    if not any(isinstance(cell, list) and cell and isinstance(cell[0], dict) for cell, _ in cells):
        return None
    found = [
        _beside_answer(cell, where, text(*table.cell(index, answers))) if answers else read_conversation(cell, where)
        for index, (cell, where) in enumerate(cells)
    ]
    answered = [conversation.answer is not None for conversation in found]
    if not answers and any(answered) and not all(answered):
        raise InputError(
            f"{cells[answered.index(False)][1]}: this conversation has no assistant's turn, and others have one. "
            "Add its answer, which may be empty, or move it to a file of its own."
        )
    if not answers and all(answered):
        open_ended = [where for cell, where in cells if str(cell[-1]["role"]).lower() != "assistant"]
        if open_ended:
            message = "%s: what follows the last assistant's turn is not used (%d conversations in all)."
            log.warning(message, open_ended[0], len(open_ended))
    return found


def _beside_answer(messages: Any, where: str, answer: str) -> Conversation:
    """Where the answer has a column of its own, the messages end with the question, or with that same answer."""
    last = messages[-1] if isinstance(messages, list) and messages else None
    if isinstance(last, dict) and str(last.get("role")).lower() != "assistant":
        return read_prompt(messages, where)
    conversation = read_conversation(messages, where)
    if (conversation.answer or "").strip() != answer.strip():
        raise InputError(f"{where}: its last turn and the answer's column differ, so the answer is unclear. Keep one.")
    return conversation


def _as_they_are(table: DataFile, column: str) -> list[tuple[Any, str]]:
    return [table.cell(index, column) for index in range(len(table.rows))]


def _cells(table: DataFile, column: str) -> list[tuple[Any, str]]:
    """With printed lists as lists. The whole column decides, since a true text may begin like one."""
    cells, always = _as_they_are(table, column), column in table.matching(_ALWAYS_LISTS)
    printed = {place: parse_list(*cell) for place, cell in enumerate(cells) if looks_like_list(cell[0])}
    broken = [cells[place][1] for place, parsed in printed.items() if parsed is None]
    texts = sum(isinstance(cell, str) and bool(cell.strip()) for cell, _ in cells)
    whole = always or (len(printed) == texts and not table.has_lists)
    if whole and broken and (always or len(broken) < len(printed)):
        raise InputError(
            f"{broken[0]}: this begins like a list, but is not a whole one. It may have been cut short, as a "
            "spreadsheet cuts long cells. Mend it, or save the log as JSON Lines."
        )
    if not always and any(isinstance(one, dict) for parsed in printed.values() for one in parsed or ()):
        return cells  # data in JSON, given as the context
    if whole and not broken:
        if printed:
            log.info("%s: read the printed lists in %r as lists.", table.path.name, column)
        return [(printed.get(place, cell), where) for place, (cell, where) in enumerate(cells)]
    if printed:
        log.warning(
            "%s: this looks like a list, but is read as one text. For lists, name the column 'contexts'.",
            cells[next(iter(printed))][1],
        )
    return cells
