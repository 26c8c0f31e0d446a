"""Finding which fields of a task's documents appear in its prompt, and reading and changing those fields.

A template or a function may read a document in any way, so this is found by trying: a value reaches the prompt if
changing it changes the prompt.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import reduce
from itertools import takewhile
from operator import getitem, itemgetter
from typing import Any

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.questions import Fields

Doc = dict[str, Any]  # a document as the harness has it
KeyPath = tuple[str | int, ...]  # the keys and indices that lead to one value of a document
FieldPaths = dict[str, KeyPath | list[KeyPath]]  # for each field, where its value is, or where its items are
RenderAll = Callable[[Doc], list[Any]]  # renders a document with each of a task's templates

_MARKER = re.compile("\ue000(\\d+)\ue001")  # private-use characters, which no change of case or spacing alters
_REMOVE = object()  # in place of a new value: take this item out of its list


def renderer(templates: Sequence[Any], first_doc: Doc, compile_text: Callable[[str], Any]) -> RenderAll:
    """Compile a task's templates (functions, field names or Jinja strings) into one function that renders them all."""
    functions = []
    for template in filter(None, templates):
        if callable(template):
            functions.append(template)
        elif template in first_doc:
            functions.append(itemgetter(template))
        else:
            functions.append(compile_text(str(template)).render)
    return lambda doc: [function(_changed(doc, {})) for function in functions]  # a copy, which a function may alter


def find_fields(render: RenderAll, docs: Sequence[Doc]) -> list[FieldPaths]:
    """Find each document's prompt fields. A nested field is named by its keys, as in `translation.fr`."""
    shapes = [tuple(_paths(doc)) for doc in docs]
    used_by_shape: dict[tuple[KeyPath, ...], set[KeyPath]] = defaultdict(set)
    for doc, shape in zip(docs, shapes, strict=True):
        used_by_shape[shape] |= _newly_used(render, doc, [path for path in shape if path not in used_by_shape[shape]])
    # A non-list field used by any document counts for all. Which list elements are used may vary with list length.
    outside_lists = {path for used in used_by_shape.values() for path in used if not _is_in_a_list(path)}
    fields_by_shape = {}
    for shape, used in used_by_shape.items():
        fields_by_shape[shape] = _as_fields([path for path in shape if path in outside_lists or path in used])
    return [fields_by_shape[shape] for shape in shapes]


def read(doc: Doc, paths: FieldPaths) -> dict[str, Any]:
    """Read each field's value from a document."""
    values = {}
    for name, path in paths.items():
        values[name] = [_get(doc, item) for item in path] if isinstance(path, list) else _get(doc, path)
    return values


def written(doc: Doc, paths: FieldPaths, values: Fields, shorten: bool) -> Doc:
    """Return a copy of `doc` with `values` written into its fields.

    A value of None is one that was left out. It becomes an empty text, or with `shorten`, is taken out of its list.
    """
    changes: dict[KeyPath, Any] = {}
    for name, path in paths.items():
        if isinstance(path, list):
            changes |= _list_changes(doc, path, values[name], shorten)
        elif values[name] is None and _get(doc, path) is not None:
            changes[path] = ""
        else:
            changes[path] = values[name]
    return _changed(doc, changes)


def list_item(path: KeyPath) -> KeyPath:
    """Shorten a key path to end at its first list index, so that ("docs", 2, "title") gives ("docs", 2)."""
    depth = next(depth for depth, key in enumerate(path) if isinstance(key, int))
    return path[: depth + 1]


def _list_changes(doc: Doc, paths: Sequence[KeyPath], values: Sequence[Any], shorten: bool) -> dict[KeyPath, Any]:
    """Map key paths to new values for a list field. An element is removed only if all its values are None."""
    kept_items = {list_item(path) for path, value in zip(paths, values, strict=True) if value is not None}
    changes: dict[KeyPath, Any] = {}
    for path, value in zip(paths, values, strict=True):
        if value is not None or _get(doc, path) is None:
            changes[path] = value
            continue
        changes[path] = _REMOVE if shorten and isinstance(path[-1], int) else ""
        if shorten and list_item(path) not in kept_items:
            changes[list_item(path)] = _REMOVE
    return changes


def _newly_used(render: RenderAll, doc: Doc, candidates: Sequence[KeyPath]) -> set[KeyPath]:
    """Find which of the key paths `candidates` affect a document's prompt, by changing values and re-rendering. If none
    does, this takes only two renderings.
    """

    def render_with_changed(numbers: Collection[int]) -> Any:
        changes = {candidates[number]: _other_value(_get(doc, candidates[number]), number) for number in numbers}
        try:
            return render(_changed(doc, changes))
        except Exception:  # a template function may raise anything on an unexpected value, which shows it reads it
            return None

    everything = set(range(len(candidates)))
    prompt = render_with_changed(())
    if prompt is None:  # the error is reported if the document is evaluated
        return set()
    marked_prompt = render_with_changed(everything)
    if marked_prompt == prompt:
        return set()
    if render(doc) != prompt:
        raise InputError("doc_to_text gives another prompt each time. Move its random choices to process_docs.")
    used = everything & {int(number) for number in _MARKER.findall("".join(map(str, marked_prompt or ())))}
    if not used or render_with_changed(everything - used) != prompt:  # some value is read without being shown
        used |= {number for number in everything - used if render_with_changed([number]) != prompt}
    return {candidates[number] for number in used or everything}


def _other_value(value: Any, number: int) -> Any:
    """Return a value that differs from `value`. Strings are wrapped in a marker with `number`, to spot in a prompt."""
    marker = f"\ue000{number}\ue001"
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return value + 1
    if isinstance(value, str):
        return marker + value + marker
    return [marker] if isinstance(value, list) else marker


def _paths(value: Any, path: KeyPath = ()) -> Iterator[KeyPath]:
    """Yield the path of every leaf value in a nested document."""
    if not (isinstance(value, Mapping | list) and value):
        yield path
        return
    for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
        yield from _paths(item, (*path, key))


def _is_in_a_list(path: KeyPath) -> bool:
    return any(isinstance(key, int) for key in path)


def _get(value: Any, path: KeyPath) -> Any:
    return reduce(getitem, path, value)


def _changed(value: Any, changes: Mapping[KeyPath, Any], path: KeyPath = ()) -> Any:
    """A deep copy of `value`, with `changes` made."""
    if path in changes:
        return changes[path]
    if isinstance(value, Mapping):
        return {key: _changed(item, changes, (*path, key)) for key, item in value.items()}
    if isinstance(value, list):
        items = [_changed(item, changes, (*path, index)) for index, item in enumerate(value)]
        return [item for item in items if item is not _REMOVE]
    return value


def _as_fields(paths: Sequence[KeyPath]) -> FieldPaths:
    """Group key paths into named prompt fields. All the values under one list form one field."""
    fields: dict[str, Any] = {}
    for path in paths:
        name = ".".join(map(str, takewhile(lambda key: isinstance(key, str), path)))
        if _is_in_a_list(path):
            fields.setdefault(name, []).append(path)
        else:
            fields[name] = path
    return fields
