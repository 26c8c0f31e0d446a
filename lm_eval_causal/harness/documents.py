"""A task's documents in their hashed order, each with its question, and their division between processes."""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any

from jinja2 import meta
from lm_eval.utils import env

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.hashing import fingerprint, numbered
from lm_eval_causal.core.options import Options
from lm_eval_causal.core.pools import Pools
from lm_eval_causal.core.questions import Fields
from lm_eval_causal.data.formats.data_file import check_text

Doc = dict[str, Any]


class _Watched(dict[str, Any]):
    """A document that notes which of its fields a function reads."""

    def __init__(self, doc: Doc, read: set[str]) -> None:
        super().__init__(doc)
        self._read = read

    def __getitem__(self, key: str) -> Any:
        self._read.add(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self._read.add(key)
        return super().get(key, default)


def question_fields(
    templates: Iterable[str | Callable[[Doc], Any]], docs: Sequence[Doc], body: str | None
) -> list[str]:
    """The fields that reach the prompt, body first."""
    used: set[str] = set()
    for template in templates:
        if callable(template):
            for doc in docs:
                template(_Watched(doc, used))
        else:
            used |= {template} if template in docs[0] else meta.find_undeclared_variables(env.parse(template))
    names = sorted(used & docs[0].keys())
    if not names:
        raise InputError("doc_to_text reads no field by its name, so there is no question. Write it as doc['field'].")
    if body is not None and body not in names:
        raise InputError(f"The body {body!r} is not in the prompt, which uses {', '.join(names)}. Name one of those.")
    body = body or max(names, key=lambda name: sum(len(doc[name]) for doc in docs if isinstance(doc[name], str)))
    return [body, *(name for name in names if name != body)]


class Documents:
    def __init__(self, docs: Sequence[Doc], field_names: Sequence[str], options: Options) -> None:
        self.field_names = field_names
        for index, doc in enumerate(docs):
            for name in field_names:
                if isinstance(doc[name], str):
                    check_text(doc[name], f"document {index}, field {name!r}")
        questions = [self.question(doc) for doc in docs]
        digests = [fingerprint(doc, digits=12) for doc in docs]
        self.pools = Pools(questions, options.pool_size, options.pool_seed)
        self.order = sorted(range(len(docs)), key=lambda index: (self.pools.position[questions[index]], digests[index]))
        self.docs = [docs[index] for index in self.order]
        self.questions = [questions[index] for index in self.order]
        self.ids = _ids(self.docs, [digests[index] for index in self.order])
        self.first = dict(zip(reversed(self.questions), reversed(self.docs), strict=True))  # of each question
        self.fingerprint = fingerprint(sorted(digests), digits=12)

    def fields(self, doc: Doc) -> Fields:
        return {name: doc.get(name) for name in self.field_names}

    def question(self, doc: Doc) -> str:
        return fingerprint(*self.fields(doc).values())

    def shard(self, indices: Sequence[int], rank: int, world_size: int) -> list[int]:
        """This rank's places in `indices`. Whole blocks where there are enough, so that a prompt is prefilled once."""
        places = sorted(range(len(indices)), key=indices.__getitem__)
        blocks = [
            list(b) for _, b in groupby(places, lambda place: self.pools.block_of(self.questions[indices[place]]))
        ]
        if len(blocks) < world_size:
            return places[rank * len(places) // world_size : (rank + 1) * len(places) // world_size]
        return [place for block in blocks[rank::world_size] for place in block]


def _ids(docs: Sequence[Doc], digests: Sequence[str]) -> list[str]:
    """The documents' own ids where those are unique, and otherwise hashes of their content."""
    own = [str(doc["id"]) for doc in docs if doc.get("id") is not None]
    return own if len(set(own)) == len(docs) else list(numbered(digests))
