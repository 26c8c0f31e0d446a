"""Loads a task's documents, finds which fields appear in the prompt, and assigns ids, order and question groups."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from traceback import walk_tb
from typing import Any, Self

from lm_eval.api.task import ConfigurableTask
from lm_eval.utils import env

from lm_eval_causal.core.errors import CausalError, InputError
from lm_eval_causal.core.hashing import document_ids, fingerprint
from lm_eval_causal.core.pools import Pools
from lm_eval_causal.core.questions import Fields, Span, passages
from lm_eval_causal.core.settings import Settings
from lm_eval_causal.data.formats.limits import check_text
from lm_eval_causal.harness.config import CHOICE_TYPES, Setup
from lm_eval_causal.items import fields
from lm_eval_causal.items.blind import Blinder
from lm_eval_causal.items.fields import Doc
from lm_eval_causal.items.item import PART_BREAK, Item
from lm_eval_causal.items.options import OptionFinder
from lm_eval_causal.items.roles import Roles, decide_roles, named_options

OPTION_PROMPTS = "causal options"  # the only prompt field of a document whose options are whole prompts (WinoGrande)
BAD_DATA_REMEDY = "Correct it in the data set, or drop it in process_docs."
_SAMPLED_DOCUMENTS = 25  # this many prompts are examined to find boilerplate text and the fields that hold options


@dataclass(frozen=True)
class Document:
    """One row of a task's data set."""

    doc: Doc  # as the harness has it
    source: Doc  # the dict that fields are read from: `doc`, plus any OPTION_PROMPTS
    paths: fields.FieldPaths
    number: int  # its place in the data set

    @cached_property
    def fields(self) -> Fields:
        """The document's values that appear in its prompt, by field name."""
        return fields.read(self.source, self.paths)

    @cached_property
    def question_id(self) -> str:
        """A hash of the document's prompt fields, equal to `Question.id`."""
        return fingerprint(*self.fields.values())

    def passages(self, name: str) -> list[Span] | None:
        """Return the character span of each passage in the list field `name`, or None if it is not a list. A title and
        its text count as one passage.
        """
        paths = self.paths[name]
        if not isinstance(paths, list):
            return None
        spans: dict[fields.KeyPath, Span] = {}
        for path, (_, start, end) in zip(paths, passages(self.fields[name]), strict=True):
            item = fields.list_item(path)
            spans[item] = (spans[item][0] if item in spans else start), end
        return list(spans.values())


class Documents:
    """All the documents of a task's split. Answers are scored against questions from the whole split, so that no score
    depends on --limit.

    Attributes:
        roles: The role of each field.
        blinder: Finds the options in a prompt, and removes its question.
        pools: Which questions form each pool.
        as_listed: The documents in the data set's order.
        hashed: The documents in the pools' order, so that the first few are a random sample of whole pools.
        first_of_question: For each question's id, the first document in that order that asks it.
        ids: For each of `as_listed`, its own id where those are unique, and otherwise a hash of its content.
        digests: For each of `as_listed`, a hash of its content.
        fingerprint: A hash of them all.
    """

    def __init__(
        self, documents: Sequence[Document], roles: Roles, settings: Settings, finder: OptionFinder | None = None
    ) -> None:
        self.roles = roles
        self.blinder = Blinder(finder or OptionFinder([]), roles)
        self.as_listed = documents
        self.pools = Pools((document.question_id for document in documents), settings.pool_size, settings.pool_seed)
        self.digests = digests = [fingerprint(document.source, digits=12) for document in documents]
        self.hashed = sorted(documents, key=lambda one: (self.pools.position[one.question_id], digests[one.number]))
        self.first_of_question = {document.question_id: document for document in reversed(self.hashed)}
        self.fingerprint = fingerprint(sorted(digests), digits=12)
        self.ids = document_ids([document.doc for document in documents])

    @classmethod
    def of(cls, task: Any, docs: Sequence[Doc], setup: Setup, settings: Settings) -> Self:
        """Find which fields of `docs` the task's templates use, and which are the question, context and options."""
        config = task.config
        around = [config.description, config.gen_prefix]
        wordings = [config.doc_to_text, *(variant.get("doc_to_text") for variant in setup.variants.values())]
        sources = docs
        all_paths = []
        if not task.multiple_input:
            render = fields.renderer([*wordings, *around], docs[0], env.from_string)
            all_paths = fields.find_fields(render, docs)
        # If the options are themselves the prompts (WinoGrande) or whole texts (XNLI), treat them as the prompt field.
        if task.OUTPUT_TYPE == "multiple_choice" and not any(all_paths):
            sources = [doc | {OPTION_PROMPTS: task.doc_to_choice(doc)} for doc in docs]
            render = fields.renderer([OPTION_PROMPTS, *around], sources[0], env.from_string)
            all_paths = fields.find_fields(render, sources)

        values = []
        for number, (source, paths) in enumerate(zip(sources, all_paths, strict=True)):
            if not paths:
                with rendering(task, Document(source, source, paths, number)):
                    render(source)
                raise InputError(
                    f"The prompt of {config.task} reads no field of document {number}, so it has no question."
                )
            values.append(fields.read(source, paths))
            for name, value in values[-1].items():
                check_text(value, f"document {number}, field {name!r}")
        sample = []
        for number in _sampled(values):
            document = Document(docs[number], sources[number], all_paths[number], number)
            if task.OUTPUT_TYPE in CHOICE_TYPES and OPTION_PROMPTS not in document.paths:
                with suppress(InputError):  # it is reported if the document is evaluated
                    sample.append(item_of(task, document))
            else:
                sample.append(Item(document.source, document.paths, (), lambda doc: "\n".join(map(str, render(doc)))))
        sample = [item for item in sample if item.text_with({}) is not None]
        named = named_options(setup.options, values)
        finder = OptionFinder(sample, named)
        roles = decide_roles(values, finder, setup.body, setup.context, named)

        documents = []
        for number, (doc, source, paths) in enumerate(zip(docs, sources, all_paths, strict=True)):
            names = sorted(paths, key=lambda name: (name != roles.main, name))
            documents.append(Document(doc, source, {name: paths[name] for name in names}, number))
        return cls(documents, roles, settings, finder)

    @cached_property
    def sample(self) -> list[Document]:
        """A few documents from across the split, whose prompts are compared to find the template's fixed text."""
        return [self.as_listed[number] for number in _sampled([document.fields for document in self.as_listed])]

    def shard(self, selected: Sequence[Document], rank: int, world_size: int) -> list[int]:
        """Return the indices in `selected` for process `rank`. Documents that are scored under each other's prompts
        stay in one process where possible, so that no prompt runs twice.
        """
        if self.pools.size == 1:  # round-robin, as in the harness
            return list(range(rank, len(selected), world_size))
        indices = sorted(range(len(selected)), key=lambda index: self.pools.position[selected[index].question_id])
        by_pool = groupby(indices, lambda index: self.pools.block_of(selected[index].question_id))
        pools = [list(members) for _, members in by_pool]
        if len(pools) < world_size:
            return sorted(indices[rank * len(indices) // world_size : (rank + 1) * len(indices) // world_size])
        return sorted(index for pool in pools[rank::world_size] for index in pool)


def item_of(task: Any, document: Document, labels: Sequence[str] = ()) -> Item:
    """Wrap a document as an `Item`, which renders its prompt text. `labels` are a generative task's option labels."""
    choices = scored_options(task, document) if task.OUTPUT_TYPE == "multiple_choice" else labels
    return Item(document.doc, document.paths, choices, partial(_own_text, task))


def scored_options(task: Any, document: Document) -> list[str]:
    """Return a document's `doc_to_choice` strings. Raises `InputError` for options on which the harness would crash."""
    try:
        choices = task.doc_to_choice(document.doc)
    except Exception as error:  # a task's own template or function may fail in any way
        raise InputError(
            f"The options of {name_of(task, document)} cannot be read ({error!r}). {BAD_DATA_REMEDY}"
        ) from error
    if choices is None or not len(choices):
        raise InputError(f"There are no options in {name_of(task, document)}. {BAD_DATA_REMEDY}")
    if not callable(task.config.process_results):  # the harness's own scoring takes the length of each text
        for number, choice in enumerate(choices, 1):
            if not isinstance(choice, str):
                value = "null" if choice is None else repr(choice)
                raise InputError(
                    f"Option {number} of {name_of(task, document)} is {value}, not a text. {BAD_DATA_REMEDY}"
                )
    return [str(choice) for choice in choices]


@contextmanager
def rendering(task: Any, document: Document) -> Iterator[None]:
    """Turn a failure of the task's template or function into an `InputError` that names the document."""
    try:
        yield
    except CausalError:
        raise
    except Exception as error:
        raise InputError(
            f"The prompt of {name_of(task, document)} cannot be built ({error!r}). {BAD_DATA_REMEDY}"
        ) from error


@contextmanager
def checking_first_options() -> Iterator[None]:
    """Raise a clear `InputError` if the harness fails on the first document's options while it builds a task."""
    try:
        yield
    except (IndexError, TypeError) as error:
        owners = [frame.f_locals.get("self") for frame, _ in walk_tb(error.__traceback__)]
        task = next((one for one in owners if isinstance(one, ConfigurableTask) and hasattr(one, "task_docs")), None)
        if task is None or task.OUTPUT_TYPE != "multiple_choice" or not len(task.task_docs):
            raise
        first = Document(task.task_docs[0], task.task_docs[0], {}, 0)
        if "" in scored_options(task, first):
            raise InputError(
                f"The harness refuses the empty option of {name_of(task, first)}. {BAD_DATA_REMEDY}"
            ) from error
        raise


def name_of(task: Any, document: Document) -> str:
    """Return a description for error messages, such as "document 3 (id 'q7') of arc_easy"."""
    own_id = "" if document.doc.get("id") is None else f" (id {document.doc['id']!r})"
    return f"document {document.number}{own_id} of {task.config.task}"


def _own_text(task: Any, doc: Doc) -> str:
    parts = [task.resolve_field(doc, task.config.description), task.doc_to_text(doc), task.doc_to_prefix(doc)]
    return PART_BREAK.join("" if part is None else str(part) for part in parts)


def _sampled(values: Sequence[Fields]) -> list[int]:
    """Pick evenly spaced document indices (data may be sorted), adding more until each field is non-empty in one."""
    count = min(len(values), _SAMPLED_DOCUMENTS)
    numbers = {place * len(values) // count for place in range(count)}
    filled = {name for number in numbers for name, value in values[number].items() if value}
    for number, document in enumerate(values):
        if new := {name for name, value in document.items() if value} - filled:
            numbers.add(number)
            filled |= new
    return sorted(numbers)
