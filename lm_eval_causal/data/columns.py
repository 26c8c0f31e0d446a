"""Which column of a user's file is what, and its cells as questions, answers, references and ratings."""

import json
import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.data.cells import has_words, read_ratings, text, texts
from lm_eval_causal.data.conversations import Conversation, read_prompt
from lm_eval_causal.data.formats import DataFile, read_file
from lm_eval_causal.data.formats.data_file import fold, listed
from lm_eval_causal.data.logs import read_contexts, read_conversations
from lm_eval_causal.data.rows import Logged, Row, context_fields

log = logging.getLogger(__name__)

USUAL_NAMES = {
    "question": ("question", "prompt", "source", "article"),
    "answer": ("answer", "response", "summary", "output"),
    "id": ("id",),
    "context": ("context", "passage"),
    "reference": ("reference", "references", "highlights", "target"),
    "system": ("system",),
}
# Those of RAGAS, Alpaca and OpenAI, for a role that no usual name fills.
_LOG_NAMES = {"question": ("user_input", "instruction", "messages"), "context": ("retrieved_contexts", "contexts")}
_SINGLE_ROLES = ("question", "answer", "id", "context", "system")
_SENTENCE = re.compile(r"\s\w{3,}[.!?]$|[.!?]\s+[A-Z]\w* \w+ \w|[。！？，\n]|(\S+\s+){8}|^[Yy]ou('re| are) |^你是")
_PRINTED_LIST = re.compile(r"""\[['"]|\{['"](text|answer_start)['"]:""")


Roles = dict[str, list[str]]  # the columns of each role


@dataclass(frozen=True)
class Columns:
    """The names given by the --*-column flags. A role without one is looked for under its usual names."""

    question: str | None = None
    answer: str | None = None
    id: str | None = None
    context: str | None = None
    references: tuple[str, ...] = ()
    system: str | None = None
    ratings: tuple[str, ...] = ()

    def by_role(self) -> dict[str, Sequence[str]]:
        single = {role: getattr(self, role) for role in _SINGLE_ROLES}
        named = {role: () if name is None else (name,) for role, name in single.items()}
        return {**named, "reference": self.references, "rating": self.ratings}


def read_rows(
    path: str | Path, columns: Columns = Columns(), *, encoding: str | None = None, wants_context: bool = True
) -> list[Row]:
    """Read a file to score. Ratings are keyed by the names in `columns.ratings`, as given.

    Without `wants_context`, as under a template that has no place for one, a log's passages stay unused.
    """
    named = columns.by_role()
    expected = [name for names in (*named.values(), *USUAL_NAMES.values(), *_LOG_NAMES.values()) for name in names]
    table = read_file(path, encoding=encoding, expected=expected)
    roles = _assign(table, named, wants_context)
    conversations = read_conversations(table, roles["question"][0], next(iter(roles["answer"]), None))
    if not columns.system:
        _refuse_system_prompts(table, roles["system"])
    _announce(table, roles, answered=bool(roles["answer"] or (conversations and conversations[0].answer is not None)))
    for column in roles["reference"]:
        warn_of_printed_lists(table, column)
    ratings = {name: read_ratings(table, column) for name, column in zip(columns.ratings, roles["rating"], strict=True)}
    contexts = read_contexts(table, roles["context"][0]) if roles["context"] else [""] * len(table.rows)
    rows = []
    for index, context in enumerate(contexts):
        row = _row(table, index, roles, conversations[index] if conversations else None, context)
        rows.append(replace(row, ratings={name: values[index] for name, values in ratings.items()}))
    if table.logged and roles["question"] == ["question"]:
        rows = [_as_logged(row, table.logged[index], roles, table.where(index)) for index, row in enumerate(rows)]
    remedy = "An id may repeat only across systems: name their column with --system-column, or give --id-column."
    table.require_unique(((row.id, row.system) for row in rows), remedy)
    return rows


def warn_of_printed_lists(table: DataFile, column: str) -> None:
    """Exporting to CSV prints a list of references as one text. It may also be a true text, so it is left alone."""
    for index, row in enumerate(table.rows):
        if isinstance(row[column], str) and _PRINTED_LIST.match(row[column]):
            log.warning(
                "%s, column %r: this looks like a list, but is read as one reference. Lists need JSON or Parquet.",
                table.where(index),
                column,
            )
            return


def _assign(table: DataFile, named: dict[str, Sequence[str]], wants_context: bool) -> Roles:
    """Flags come first, and what they name is not looked at again: `--reference-column summary` is then no answer."""
    roles = {role: [_named_column(table, name, role) for name in names] for role, names in named.items()}
    free = _unused(table, roles)
    for role, usual in USUAL_NAMES.items():
        for names in (usual, _log_names(role, roles) if wants_context or role != "context" else ()):
            roles[role] = roles[role] or [column for column in table.matching(names) if column in free]
        if len(roles[role]) > 1 and role != "reference":
            raise InputError(
                f"{table.path.name}: {listed(roles[role])} could each be the {role}. Choose with --{role}-column."
            )
    if not roles["question"]:
        known = ", ".join(USUAL_NAMES["question"] + _LOG_NAMES["question"])
        raise InputError(
            f"{table.path.name} has no question column ({known}), "
            f"only {listed(table.columns)}. Name one with --question-column, or add a header if the file has none."
        )
    return roles


def _log_names(role: str, roles: Roles) -> tuple[str, ...]:
    """Two names are common elsewhere, and count only beside the other columns of their format."""
    taken = {fold(column) for columns in roles.values() for column in columns}
    if role == "context" and "instruction" in taken:
        return (*_LOG_NAMES[role], "input")
    if role == "reference" and taken.intersection(_LOG_NAMES["context"]):
        return "ground_truth", "ground_truths"
    return _LOG_NAMES.get(role, ())


def _unused(table: DataFile, roles: Roles) -> list[str]:
    return [column for column in table.columns if not any(column in taken for taken in roles.values())]


def _named_column(table: DataFile, name: str, role: str) -> str:
    found = [name] if name in table.columns else table.matching([name])
    if len(found) != 1:
        raise InputError(
            f"--{role}-column: {table.path.name} has no column {name!r}. Choose from {listed(found or table.columns)}."
        )
    return found[0]


def _announce(table: DataFile, roles: Roles, answered: bool) -> None:
    used = "; ".join(f"{role} from {listed(columns)}" for role, columns in roles.items() if columns)
    log.info("%s: %d rows; %s.", table.path.name, len(table.rows), used)
    unused = _unused(table, roles)
    if not answered:
        hint = f" Unused columns: {listed(unused)}. If one holds answers, name it with --answer-column."
        log.warning("%s has no answer column, so answers are generated.%s", table.path.name, hint if unused else "")
    elif worded := [column for column in unused if any(has_words(row[column]) for row in table.rows)]:
        log.warning(
            "%s: the text in %s is not used. If the model should see it, name it with --context-column.",
            *(table.path.name, listed(worded, most=len(worded))),
        )


def _refuse_system_prompts(table: DataFile, columns: Sequence[str]) -> None:
    """In logs, `system` is the system prompt. In a comparison of systems, it is the name of an answer's author."""
    for column, index in product(columns, range(len(table.rows))):
        cell, where = table.cell(index, column)
        if isinstance(cell, str) and _SENTENCE.search(cell.strip()):
            raise InputError(
                f"{where}: {listed([cell])} could be the name of a system, or a system prompt. For names that group "
                f"the answers, give --system-column {column}. For text that the model should see, give "
                f"--context-column {column}."
            )


def _row(
    table: DataFile,
    index: int,
    roles: Roles,
    conversation: Conversation | None,
    context: str | list[str],
) -> Row:
    plain = ("answer", "id", "system") if conversation else ("question", "answer", "id", "system")
    found = {role: text(*table.cell(index, column)) for role in plain for column in roles[role]}
    for role in ("question", "id", "system"):
        if role in found and not found[role].strip():
            raise InputError(
                f"{table.cell(index, roles[role][0])[1]}: the {role} is empty. Fill it in, or remove the row."
            )
    answer = found.get("answer", conversation.answer if conversation else None)
    row = Row(
        id=found.get("id", str(index + 1)).strip(),
        question=found.get("question", ""),
        answer="" if answer is not None and not answer.strip() else answer,
        references=tuple(one for column in roles["reference"] for one in texts(*table.cell(index, column))),
        system=found["system"].strip() if "system" in found else None,
        ratings={},
        **context_fields(context),
    )
    return _in_conversation(row, conversation, has_context=bool(roles["context"])) if conversation else row


def _in_conversation(row: Row, conversation: Conversation, has_context: bool = False) -> Row:
    """The system prompt is the context, unless that has a column of its own. Then it is one of the earlier turns."""
    system_prompt, turns, question, _ = conversation
    if has_context or not (system_prompt or "").strip():
        opening = [("system", system_prompt)] if system_prompt else []
        return replace(row, question=question, turns=(*opening, *turns))
    return replace(row, question=question, turns=turns, context=system_prompt, context_is_system=True)


def _as_logged(row: Row, logged: Logged, roles: Roles, where: str) -> Row:
    """A chat model behind an API logs its messages as JSON, in place of a prompt."""
    row = replace(row, logged=logged if roles["answer"] == ["answer"] else replace(logged, response=""))
    if logged.stock and re.match(r'\[\s*\{\s*"(role|content)"', logged.prompt):
        with suppress(json.JSONDecodeError):
            return _in_conversation(row, read_prompt(json.loads(logged.prompt), where))
    return row
