"""What our two kinds of task share: choosing documents, building requests, and recording the run."""

import logging
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from lm_eval.api.task import ConfigurableTask

from lm_eval_causal.core.description import RunDescription
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.harness.fields import Doc
from lm_eval_causal.harness.internals import TaskInternals
from lm_eval_causal.store.folders import HARNESS_KEYS

log = logging.getLogger(__name__)


class BaseTask(TaskInternals, ConfigurableTask):
    """A subclass has `docs`, and the methods `build_requests` and `prepare`."""

    docs: Sequence[Doc]

    def shard(self, indices: Sequence[int], rank: int, world_size: int) -> Sequence[int]:
        """The places in `indices` that one process takes."""
        return range(rank, len(indices), world_size)

    def chosen(self, limit: int | None, samples: list[int] | None) -> Sequence[int]:
        available = range(len(self.eval_docs))
        if samples and (len(set(samples)) < len(samples) or not all(index in available for index in samples)):
            raise InputError(f"--samples for {self.config.task} must be distinct numbers from 0 to {available[-1]}.")
        return samples or available[: limit or None]

    def doc_iterator(
        self, *, rank: int = 0, limit: int | None = None, world_size: int = 1, samples: list[int] | None = None
    ) -> Iterator[tuple[int, Doc]]:
        indices = self.chosen(limit, samples)
        if len(indices) < world_size:
            raise InputError(
                f"{world_size} processes cannot share {len(indices)} document(s). Use fewer, or a higher --limit."
            )
        return ((place, self.docs[indices[place]]) for place in self.shard(indices, rank, world_size))

    def build_all_requests(
        self, *, limit: int | None = None, samples: Any = None, rank: int = 0, world_size: int = 1, **flags: Any
    ) -> None:
        """Never from the request cache, which would miss a change of options."""
        if flags.get("cache_requests"):
            log.warning("%s ignores --cache_requests. Use --use_cache to keep finished work.", self.config.task)
        self.limit, self.indices, self.flags = limit, self.chosen(limit, samples), flags
        docs = self.doc_iterator(rank=rank, limit=limit, world_size=world_size, samples=samples)
        self.set_requests(self.build_requests(list(docs)))

    def prompt_variant(self, seq2seq: bool) -> str:
        return "chat" if self.flags.get("apply_chat_template") else "seq2seq" if seq2seq else "base"

    @property
    def predicts_only(self) -> bool:
        return "bypass" in self.own_metrics

    def record_run(self, lm: Any, kind: str, about: RunDescription, **more: Any) -> None:
        """Into the task's metadata, which the harness stores with the results."""
        announced = getattr(self, "signature", None) == about.signature
        self.signature = str(about.signature)
        described = asdict(about) | {"signature": self.signature, "filter": self.first_filter, **more}
        self.config.metadata = {**(self.config.metadata or {}), HARNESS_KEYS[kind]: described}
        if lm.rank == 0 and not announced:
            print(f"{self.config.task} signature: {self.signature}", file=sys.stderr)
