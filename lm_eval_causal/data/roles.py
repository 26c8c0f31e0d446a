"""Which column of a user's file has which role: question, answer, context, reference and so on."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.data.cells import has_words
from lm_eval_causal.data.formats.data_file import DataFile, fold, quoted
from lm_eval_causal.data.formats.grid import blank
from lm_eval_causal.data.formats.reader import read_file
from lm_eval_causal.data.layouts import (
    CONVERSATION_COLUMNS,
    LAYOUTS,
    USUAL_NAMES,
    VAGUE_QUESTION_NAMES,
    Names,
    ToolLayout,
)
from lm_eval_causal.data.messages import holds_messages
from lm_eval_causal.data.nested import sibling_paths, split_path, with_nested_columns
from lm_eval_causal.data.printed import unprinted

log = logging.getLogger(__name__)

ColumnRoles = dict[str, list[str]]  # maps each role, such as "question", to its columns

# Matches text that reads like a system prompt, not a model's name: sentence punctuation, many words, or "You are".
_SENTENCE = re.compile(r"\s\w{3,}[.!?]$|[.!?]\s+[A-Z]\w* \w+ \w|[。！？，\n]|(\S+\s+){8}|^[Yy]ou('re| are) |^你是")
_PASSAGE_WORDS = "context|passage|document|docs|chunk|evidence|retriev"
_GOLD_WORDS = "expect|gold|truth|(?<!p)refer|ideal|target|label|correct|solution"
# (pattern, advice) for a column that went unused. The first pattern to match its name wins; None gives no advice.
_ADVICE = (
    (f"(?=.*({_GOLD_WORDS}))(?=.*({_PASSAGE_WORDS}))", None),
    (_GOLD_WORDS, "To compare the answers with {}, give --reference-column."),
    (_PASSAGE_WORDS, "If the model saw {}, give --context-column."),
    ("answer|response|output|completion|reply|predict|generat|result", "To score {}, give --answer-column."),
    ("model|system|author", "To group the answers by {}, give --system-column."),
)


def _known_names() -> list[str]:
    """List every column name, dotted paths included, that is recognised without a flag such as --answer-column."""
    names = [name for role_names in USUAL_NAMES.values() for name in role_names]
    for layout in LAYOUTS:
        names += layout.marks
        names += [name for role_names in layout.columns.values() for name in role_names]
    return names


def read_log(path: str | Path, names: Sequence[str], encoding: str | None) -> tuple[list[str], DataFile]:
    """Read a log file that may be in the layout of any known tool, such as RAGAS or LangChain.

    Args:
        path: The file.
        names: Column names to look for, beside the known ones. They may be paths into nested objects.
        encoding: The encoding of a text file, where it is not UTF-8.

    Returns:
        The file's own columns, and its table, with a further column for each name that leads into an object.
    """
    names = [*names, *_known_names()]
    outer_names = [name.partition(".")[0] for name in names]
    file = read_file(path, encoding=encoding, expected=names + outer_names)
    return file.columns, with_nested_columns(file, names)


def assign_roles(table: DataFile, named: Mapping[str, Sequence[str]], wants_context: bool) -> ColumnRoles:
    """Decide which columns hold the question, the answer and so on: by CLI flag, else by common or tool-specific names.

    A column that a flag names gets no other role: after `--reference-column summary`, it is not the answer.

    Args:
        table: The file, with its nested columns.
        named: For each role, the names that flags gave.
        wants_context: Whether the prompt has a place for a context. Without one, a log's passages stay unused.
    """
    roles: ColumnRoles = {role: [] for role in USUAL_NAMES}
    for role, names in named.items():
        roles[role] = [_named_column(table, name, role) for name in names]
    if not roles["question"]:
        roles["question"] = _single(table, "question", _question_columns(table, roles))
    layouts = [layout for layout in LAYOUTS if _applies(layout, table, roles["question"][0])]
    for role in USUAL_NAMES:
        if not roles[role]:
            role_layouts = layouts if wants_context or role not in ("context", "tool results") else []
            found = _find_columns(table, roles, role, role_layouts)
            roles[role] = found if role == "reference" else _single(table, role, found)
    if not named.get("system"):
        _settle_system_column(table, roles, layouts)
    return roles


def tool_columns(table: DataFile, role: str, question_column: str | None) -> list[str]:
    """Find the columns for a role, such as "context", under the names that tools such as RAGAS give it.

    Args:
        table: The file, with its nested columns.
        role: The role to look for, when a task reads a user's log.
        question_column: The column of questions, which shows whose layout this is. None while that is looked for.
    """
    for layout in LAYOUTS:
        if question_column is None or _applies(layout, table, question_column):
            names = [name for name in layout.columns.get(role, ()) if name not in layout.last_resort]
            found = _filled(table, table.matching(names))
            if found:
                return found
    return []


def announce_roles(table: DataFile, file_columns: Sequence[str], roles: ColumnRoles, unanswered: int) -> None:
    """Log which columns of a file are used. Warn about unused text columns, and missing answers that will be generated.

    Args:
        table: The file, with its nested columns.
        file_columns: The columns that the file itself has.
        roles: The columns of each role.
        unanswered: The number of rows without an answer.
    """
    name = table.path.name
    used = "; ".join(f"{role} from {quoted(columns)}" for role, columns in roles.items() if columns)
    log.info("%s: %d rows; %s.", name, len(table.rows), used)
    table, unused = _unused_columns(table, file_columns, roles)
    if unanswered == len(table.rows):
        hint = f" Unused columns: {quoted(unused)}. If one holds answers, name it with --answer-column."
        log.warning("%s has no answers, so they are generated.%s", name, hint if unused else "")
        return
    if unanswered:
        message = "%s: %d of %d conversations end without an answer, so theirs are generated."
        log.warning(message, name, unanswered, len(table.rows))
    worded = [column for column in unused if any(has_words(row[column]) for row in table.rows)]
    if worded:
        log.warning("%s: the text in %s is not used.%s", name, quoted(worded, most=len(worded)), _advice(worded))


def _named_column(table: DataFile, name: str, role: str) -> str:
    found = [name] if name in table.columns else table.matching([name])
    if len(found) != 1:
        raise InputError(
            f"--{role}-column: {table.path.name} has no column {name!r}. Choose from {quoted(found or table.columns)}."
        )
    return found[0]


def _single(table: DataFile, role: str, columns: list[str]) -> list[str]:
    """Return `columns`, or raise `InputError` if several columns could fill one role, such as "answer"."""
    if len(columns) > 1:
        remedy = (
            "Keep one." if role in ("system prompt", "history", "tool results") else f"Choose with --{role}-column."
        )
        raise InputError(f"{table.path.name}: {quoted(columns)} could each be the {role}. {remedy}")
    return columns


def _free_columns(table: DataFile, roles: ColumnRoles, names: Iterable[str]) -> list[str]:
    """Return the columns named in `names` that are not yet assigned a role, such as question or answer."""
    taken = {column for columns in roles.values() for column in columns}
    return [column for column in table.matching(names) if column not in taken]


def _filled(table: DataFile, columns: Iterable[str]) -> list[str]:
    """Keep the columns with any non-empty cell, since logging tools write their standard columns even if all null."""
    return [column for column in columns if not all(blank(row[column]) for row in table.rows)]


def _question_columns(table: DataFile, roles: ColumnRoles) -> list[str]:
    """Find the columns that could hold the question, when no flag names one."""
    vague = [name for group in VAGUE_QUESTION_NAMES for name in group]
    usual = _free_columns(table, roles, USUAL_NAMES["question"])
    of_tools = [name for layout in LAYOUTS for name in layout.columns.get("question", ()) if name not in vague]

    # Without an answer column, prefer a conversation column to `prompt`, which only repeats the chat's first question.
    has_answers = roles["answer"] or table.matching([*USUAL_NAMES["answer"], "completion"])
    chat_columns = _free_columns(table, roles, set(of_tools) & set(CONVERSATION_COLUMNS))
    conversations = [column for column in chat_columns if _holds_chats(table, column)]
    if conversations and not has_answers:
        return conversations

    clear = [column for column in usual if fold(column) not in vague]
    if clear:
        is_log = any(table.matching(layout.marks) for layout in LAYOUTS)
        return clear if is_log else usual  # in a tool's log, `source` says where the row came from
    for names in (of_tools, *VAGUE_QUESTION_NAMES):
        found = _filled(table, _free_columns(table, roles, names))
        if found:
            return found
    with_messages = [column for column in _free_columns(table, roles, table.columns) if _holds_chats(table, column)]
    if with_messages:
        return with_messages
    if table.matching(["custom_id"]):
        raise InputError(
            f"{table.path.name} holds a batch's responses without their questions. "
            "Add each request's 'body' from the batch's input file, by its custom_id."
        )
    raise InputError(
        f"{table.path.name} has no question column (question, prompt, messages, user_input, input or the like), "
        f"only {quoted(table.columns)}. Name one with --question-column, or add a header if the file has none."
    )


def _holds_chats(table: DataFile, column: str) -> bool:
    """Whether a column holds lists of messages, judged from its first row."""
    return holds_messages(unprinted(*table.cell(0, column)))


def _applies(layout: ToolLayout, table: DataFile, question_column: str) -> bool:
    question_names = layout.columns.get("question", ())
    return question_column in table.matching(question_names) or bool(table.matching(layout.marks))


def _find_columns(table: DataFile, roles: ColumnRoles, role: str, layouts: Sequence[ToolLayout]) -> list[str]:
    """Find unassigned columns for a role, such as "answer": by common names, else by a known logging tool's names."""
    last_resort = {name for layout in layouts for name in layout.last_resort} & set(USUAL_NAMES[role])
    usual = _free_columns(table, roles, set(USUAL_NAMES[role]) - last_resort)
    if usual:
        return usual
    for layout in layouts:
        found = _filled(table, _free_columns(table, roles, layout.columns.get(role, ())))
        if found:
            return found
    return _free_columns(table, roles, last_resort)


def _settle_system_column(table: DataFile, roles: ColumnRoles, layouts: Sequence[ToolLayout]) -> None:
    """Decide whether a column called `system` holds system prompts, or the names of the answers' authors."""
    if not roles["system"]:
        return
    column = roles["system"][0]
    cells = table.cells(column)
    prompts = [(cell, where) for cell, where in cells if isinstance(cell, str) and _SENTENCE.search(cell.strip())]
    prompt_names: Names = tuple(name for layout in layouts for name in layout.columns.get("system prompt", ()))
    may_be_prompt = column in table.matching(prompt_names) and not roles["system prompt"]
    if may_be_prompt and (prompts or not _filled(table, [column])):
        roles["system prompt"] = [column]
        roles["system"] = []
    elif prompts:
        cell, where = prompts[0]
        raise InputError(
            f"{where}: {quoted([cell])} could be the name of a system, or a system prompt. For names that group "
            f"the answers, give --system-column {column}. For text that the model should see, give "
            f"--context-column {column}."
        )


def _unused_columns(table: DataFile, file_columns: Sequence[str], roles: ColumnRoles) -> tuple[DataFile, list[str]]:
    """List a file's unused columns, including unused keys of nested objects. Also returns a table that has them."""
    used = [column for columns in roles.values() for column in columns]
    nested = [column for column in used if column not in file_columns]
    holders = {split_path(table, path)[0] for path in nested}
    siblings = [path for column in nested for path in sibling_paths(table, column)]
    table = with_nested_columns(table, siblings)
    candidates = table.matching([*file_columns, *siblings])
    unused = [column for column in candidates if column not in used and column not in holders]
    return table, [column for column in unused if split_path(table, column)[0] not in used]


def _advice(columns: Sequence[str]) -> str:
    """Suggest a flag, such as --context-column, for each unused column whose name hints at its content."""
    by_sentence = defaultdict(list)
    for column in columns:
        fitting = [sentence for pattern, sentence in _ADVICE if re.search(pattern, fold(column.rpartition(".")[2]))]
        if fitting and fitting[0] is not None:
            by_sentence[fitting[0]].append(column)
    if not by_sentence:
        return " The --*-column flags give a column a role."
    return "".join(" " + sentence.format(quoted(names)) for sentence, names in by_sentence.items())
