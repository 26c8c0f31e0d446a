"""The runs behind the figures of docs/retrieval.md. They share one cache, so an interrupted study goes on."""

import json
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from lm_eval_causal.backends.hf.backend import TransformersBackend
from lm_eval_causal.backends.hf.loading import load
from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.core.options import Options
from lm_eval_causal.core.records import Record
from lm_eval_causal.data.lists import rows_from_lists
from lm_eval_causal.prompts.codec import Codec
from lm_eval_causal.scoring.pipeline import Pipeline
from lm_eval_causal.scoring.rows import job_from_rows
from lm_eval_causal.store.database import CacheTable

SUMMARIZE = "Summarize the text above."  # RAGTruth's summaries have no question
SHORT_ANSWER = "{context}\n\nQuestion: {question}\nShort answer:"  # HotpotQA's are a few words, not a chat's reply
HELD_OUT_QUESTIONS = 100  # of HotpotQA's 196
CONTEXT_LENGTH = 8192  # SmolLM2's own. T5 names 512, which would cut most passages, but its positions have no end

Example = dict[str, Any]


def read(data: Path, name: str, held_out: bool) -> list[Example]:
    """One half of the sources, in a hashed order. Choices are made on the half that is not held out."""
    with (data / "grounding" / f"{name}.jsonl").open(encoding="utf-8") as file:
        rows = [json.loads(line) for line in file]
    rows = [
        {"source_id": row["id"], "response": row.get("answer"), "source": row.get("contexts")}
        | row
        | {"question": row["question"] or SUMMARIZE}
        for row in rows
    ]
    sources = sorted({row["source_id"] for row in rows}, key=fingerprint)
    middle = len(sources) - HELD_OUT_QUESTIONS if name == "hotpotqa" else len(sources) // 2
    half = sources[middle:] if held_out else sources[:middle]
    return [row for source in half for row in rows if row["source_id"] == source]


@lru_cache(1)
def _loaded(model: str, dtype: str) -> tuple[TransformersBackend, Codec]:
    network, tokenizer, origin = load(model, dtype=dtype)
    backend = TransformersBackend(network, tokenizer, context_length=CONTEXT_LENGTH, **origin)
    return backend, Codec(tokenizer, backend.info)


@dataclass(frozen=True)
class Judge:
    """A scoring model, used as `score --pool-size 1` uses it, with `--chat` unless a template is given."""

    model: str
    dtype: str
    output: Path

    @property
    def name(self) -> str:
        return Path(self.model).name

    def score(self, rows: Sequence[Example], attribute: str | None = None, template: str | None = None) -> list[Record]:
        backend, codec = _loaded(self.model, self.dtype)
        listed = rows_from_lists(*([row[key] for row in rows] for key in ("question", "response", "source")))
        chat = codec.chat.exists and template is None
        job = job_from_rows(listed, "", Options(pool_size=1, attribute=attribute), Decoding(), template, chat)
        self.output.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path := self.output / f"{self.name}-{self.dtype}.sqlite")) as connection:
            saved = CacheTable(path, connection, backend.fingerprint(), json.dumps, json.loads)
            return [scored.record for scored in Pipeline(backend, codec, job, saved).run()]
