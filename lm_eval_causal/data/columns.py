"""Reads a user's file into rows to score: questions, answers, contexts, references and ratings."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.data.cells import read_ratings, text
from lm_eval_causal.data.conversations import Conversation, split_conversation, with_reply, with_tool_results
from lm_eval_causal.data.formats import DataFile
from lm_eval_causal.data.layouts import ASSISTANT, REASONING, SYSTEM
from lm_eval_causal.data.logs import read_contexts, read_histories, read_questions, read_references
from lm_eval_causal.data.messages import Message, read_messages, read_reply, read_tool_results
from lm_eval_causal.data.multiple_choice import refuse_multiple_choice
from lm_eval_causal.data.printed import parse_printed, unprinted
from lm_eval_causal.data.roles import ColumnRoles, announce_roles, assign_roles, read_log
from lm_eval_causal.data.rows import Logged, Row, context_fields

_LOGGED_MESSAGES = re.compile(r'\[\s*\{\s*"(role|content)"')

Context = str | list[str] | None  # a text, a list of passages, or none


Columns = Mapping[str, str | Sequence[str] | None]  # maps each role, such as "answer", to its --*-column flag's names


def read_rows(
    path: str | Path, columns: Columns | None = None, *, encoding: str | None = None, wants_context: bool = True
) -> list[Row]:
    """Read a user's file of questions and answers into rows. docs/files.md lists the supported formats.

    Args:
        path: The file, or a folder that `datasets` saved.
        columns: The column names for the roles question, answer, id, context, system, reasoning, reference and rating.
            Only the last two may have several. A name may be a path such as `outputs.answer`, and a role without one
            is looked for under its usual names. Ratings are keyed by the names as they were given.
        encoding: The encoding of a text file, where it is not UTF-8.
        wants_context: Whether the prompt has a place for a context. Without one, a log's passages stay unused.
    """
    named = {role: [names] if isinstance(names, str) else names or [] for role, names in (columns or {}).items()}
    named.setdefault("rating", [])
    file_columns, table = read_log(path, [name for names in named.values() for name in names], encoding)
    roles = assign_roles(table, named, wants_context)
    refuse_multiple_choice(table, roles, answer_is_named=bool(named.get("answer")))

    conversations = _read_conversations(table, roles)
    unanswered = sum(conversation.answer is None for conversation in conversations)
    announce_roles(table, file_columns, roles, unanswered)
    rows = _rows_of(conversations, _read_contexts(table, roles, conversations))
    rows = _with_labels(rows, table, roles, named["rating"])
    if table.logged and roles["question"] == ["question"]:
        rows = [_as_logged(row, table.logged[index], roles, table.where(index)) for index, row in enumerate(rows)]

    remedy = "An id may repeat only across systems: name their column with --system-column, or give --id-column."
    table.require_unique(((row.id, row.system) for row in rows), remedy)
    return rows


def _read_conversations(table: DataFile, roles: ColumnRoles) -> list[Conversation]:
    """Build each row's conversation from its system prompt, history, question and answer."""
    question_column = roles["question"][0]
    questions = read_questions(table, question_column)
    histories = read_histories(table, roles["history"][0]) if roles["history"] else [[] for _ in table.rows]
    conversations = []
    for index, (history, question) in enumerate(zip(histories, questions, strict=True)):
        _, where = table.cell(index, question_column)
        system_prompt = [Message(SYSTEM, text(*table.cell(index, column))) for column in roles["system prompt"]]
        messages = system_prompt + history + question
        for column in roles["tool results"]:
            cell, cell_where = table.cell(index, column)
            messages = with_tool_results(messages, read_tool_results(unprinted(cell, cell_where), cell_where))
        for column in roles["answer"]:
            messages = with_reply(messages, read_reply(*table.cell(index, column)), where)
        for column in roles["reasoning"]:
            thinking = text(*table.cell(index, column)).strip()
            if thinking and messages[-1].kind == ASSISTANT and all(message.kind != REASONING for message in messages):
                messages = [*messages, Message(REASONING, thinking)]
        conversations.append(split_conversation(messages, where))
    return conversations


def _read_contexts(table: DataFile, roles: ColumnRoles, conversations: Sequence[Conversation]) -> list[Context] | None:
    """Combine each row's context column with the tool results in its conversation. None if the file has neither."""
    if not roles["context"]:
        tool_results: list[Context] = [conversation.passages for conversation in conversations]
        return tool_results if any(passages is not None for passages in tool_results) else None

    contexts: list[Context] = []
    for context, conversation in zip(read_contexts(table, roles["context"][0]), conversations, strict=True):
        if conversation.passages is None:
            contexts.append(context)
            continue
        if isinstance(context, str):
            context = [context] if context.strip() else []
        in_column = set(context)
        contexts.append(context + [passage for passage in conversation.passages if passage not in in_column])
    return contexts


def _rows_of(conversations: Sequence[Conversation], contexts: Sequence[Context] | None) -> list[Row]:
    """Convert conversations to rows to score, numbered from 1. If all are single-turn, rows keep no chat structure."""
    is_chat = any(conversation.turns or conversation.system_prompt for conversation in conversations)
    rows = []
    for index, conversation in enumerate(conversations):
        answer = conversation.answer
        if answer is not None and not answer.strip():
            answer = ""
        context = context_fields(contexts[index] if contexts else None)
        row = Row(str(index + 1), conversation.question, answer=answer, **context)
        rows.append(_with_turns(row, conversation, has_contexts=contexts is not None) if is_chat else row)
    return rows


def _with_turns(row: Row, conversation: Conversation, has_contexts: bool) -> Row:
    """Add a conversation's earlier turns to a row. In a file without contexts, the system prompt is the context."""
    if conversation.system_prompt is None:
        return replace(row, turns=conversation.turns)
    if has_contexts:
        return replace(row, turns=((SYSTEM, conversation.system_prompt), *conversation.turns))
    return replace(row, turns=conversation.turns, context=conversation.system_prompt, context_is_system=True)


def _with_labels(rows: Sequence[Row], table: DataFile, roles: ColumnRoles, rating_names: Sequence[str]) -> list[Row]:
    """Add each row's fields that are not in the prompt: its id, its answer's author, references and ratings."""
    answer_column = roles["answer"][0] if roles["answer"] else None
    references = [read_references(table, column, answer_column) for column in roles["reference"]]
    ratings = {name: read_ratings(table, column) for name, column in zip(rating_names, roles["rating"], strict=True)}
    return [
        replace(
            row,
            id=_label(table, index, roles, "id") or row.id,
            system=_label(table, index, roles, "system"),
            references=tuple(reference for column in references for reference in column[index]),
            ratings={name: values[index] for name, values in ratings.items()},
        )
        for index, row in enumerate(rows)
    ]


def _label(table: DataFile, index: int, roles: ColumnRoles, role: str) -> str | None:
    """Read a row's id, or the name of the system that answered. Returns None if the file has no such column."""
    if not roles[role]:
        return None
    cell, where = table.cell(index, roles[role][0])
    label = text(cell, where).strip()
    if not label:
        raise InputError(f"{where}: the {role} is empty. Fill it in, or remove the row.")
    return label


def _as_logged(row: Row, logged: Logged, roles: ColumnRoles, where: str) -> Row:
    """Add the prompt and response from a harness samples file to a row. A prompt logged as chat messages is parsed."""
    if roles["answer"] != ["answer"]:
        logged = replace(logged, response="")
    row = replace(row, logged=logged)
    messages = parse_printed(logged.prompt, where) if logged.stock and _LOGGED_MESSAGES.match(logged.prompt) else None
    if messages is None:
        return row
    conversation = split_conversation(read_messages(messages, where), where)
    if conversation.answer is not None:
        raise InputError(
            f"{where}: the logged messages end with the start of the answer, which cannot be scored. "
            "Log the task without gen_prefix."
        )
    row = replace(row, question=conversation.question, **context_fields(conversation.passages or row.context))
    return _with_turns(row, conversation, has_contexts=row.context is not None)
