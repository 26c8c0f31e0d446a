"""`hf-causal`: the harness's `hf` model, which can also score an answer with its question and without."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import torch
from lm_eval.models.huggingface import HFLM

from lm_eval_causal.backends.hf.backend import TOKEN_BUDGET, Engine
from lm_eval_causal.backends.hf.loading import default_dtype, describe, weights_fingerprint
from lm_eval_causal.core.options import require_count
from lm_eval_causal.harness.requests import TaskRequest
from lm_eval_causal.scorer import Scorer

log = logging.getLogger(__name__)

DEFAULT_MODEL = "EleutherAI/pythia-70m"


class JointLogprobs(NamedTuple):
    """In bits; None for an empty answer."""

    logp_with_question_bits: float | None
    logp_without_question_bits: float | None


def _default_model() -> str:
    log.warning("No model was named, so this run uses %s. Name one with --model_args pretrained=NAME.", DEFAULT_MODEL)
    return DEFAULT_MODEL


class CausalHFLM(HFLM):
    """Takes every argument of `hf`, and `token_budget`: the most tokens in one batch of our tasks."""

    def __init__(self, pretrained: Any = None, *args: Any, token_budget: int = TOKEN_BUDGET, **kwargs: Any) -> None:
        require_count("token_budget", token_budget)
        self.token_budget = token_budget
        self._dtype_named = kwargs.get("dtype") is not None
        if not torch.cuda.is_available():
            kwargs.setdefault("device", "cpu")
        if int(os.environ.get("WORLD_SIZE", "1")) > 1 and (
            kwargs.get("device") == "cpu" or not torch.accelerator.is_available()
        ):
            os.environ.setdefault("ACCELERATE_USE_CPU", "true")  # or each process would do all the work
        super().__init__(_default_model() if pretrained is None else pretrained, *args, **kwargs)
        if hasattr(self, "accelerator"):
            # `hf` sets these only with several GPUs, and then counts the rank within one host.
            self._rank, self._world_size = self.accelerator.process_index, self.accelerator.num_processes

    @classmethod
    def create_from_arg_obj(cls, arg_dict: dict[str, Any], additional_config: dict[str, Any] | None = None) -> Any:
        if "pretrained" not in arg_dict:
            arg_dict["pretrained"] = _default_model()  # in place: the harness names the output folder from this dict
        return super().create_from_arg_obj(arg_dict, additional_config)

    def _create_model(self, *args: Any, dtype: Any = "auto", **kwargs: Any) -> None:
        super()._create_model(*args, dtype=dtype if self._dtype_named else default_dtype(self.device), **kwargs)

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.model, self.tokenizer, token_budget=self.token_budget)

    @cached_property
    def engine(self) -> Engine:
        return Engine(self.model, self.tokenizer, self.token_budget, self._max_length)

    def joint_logprobs(self, pairs: Iterable[tuple[str, str]]) -> list[JointLogprobs]:
        """Each (prompt, answer) pair's log-probability after its prompt, and after no prompt at all."""
        pairs = list(pairs)
        with self._precision():
            records = self.scorer.score([q for q, _ in pairs], [a for _, a in pairs], pool_size=1, progress=False)
        return [JointLogprobs(record.logp_with_question_bits, record.logp_without_question_bits) for record in records]

    def causal_requests(self, requests: Sequence[TaskRequest]) -> list[Any]:
        """Makes no collective call, since the harness does not pad our requests to an equal number on each rank."""
        with self._precision():
            groups = (list(group) for _, group in groupby(requests, key=lambda request: id(request.task)))
            return [response for group in groups for response in group[0].task.respond(self, group)]

    def describe(self) -> dict[str, Any]:
        about = describe(self.model, self.tokenizer) | {"context_length": self.engine.context_length}
        if self.peft or self.delta:
            about |= {"name": self.peft or self.delta, "base_model": about["name"]}
        if self.revision not in (None, "main"):
            about["revision"] = self.revision
        return about | {"think_end_token": self.think_end_token}

    def set_cache_hook(self, cache_hook: Any) -> None:
        """Give these weights a table of their own in the cache, because the harness's keys omit the model."""
        super().set_cache_hook(cache_hook)
        if (store := cache_hook.dbdict) is not None:
            store.tablename = f"model_{weights_fingerprint(self.model)}_{self.mixed_precision_dtype}"
            store.conn.execute("PRAGMA journal_mode = DELETE")  # with none, a kill during a write can ruin the file
            store.conn.execute(f'CREATE TABLE IF NOT EXISTS "{store.tablename}" (key TEXT PRIMARY KEY, value BLOB)')
            store.commit()

    def _precision(self) -> AbstractContextManager[Any]:
        dtype = self.mixed_precision_dtype
        return torch.autocast(self.device.type, dtype=dtype, enabled=dtype is not None)
