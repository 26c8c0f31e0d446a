"""`hf-causal`: the harness's `hf` model, which can also score an answer with its question and without."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

from lm_eval.models.huggingface import HFLM

from lm_eval_causal.backends.hf.backend import TOKEN_BUDGET, TransformersBackend
from lm_eval_causal.backends.hf.loading import default_device, default_dtype, has_accelerator
from lm_eval_causal.backends.hf.modes import initial_seed
from lm_eval_causal.core.options import require_count
from lm_eval_causal.harness.internals import ModelInternals
from lm_eval_causal.harness.requests import TaskRequest
from lm_eval_causal.prompts.codec import Codec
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


class CausalHFLM(ModelInternals, HFLM):
    """Takes every argument of `hf`, and `token_budget`: the most tokens in one batch of our tasks."""

    def __init__(self, pretrained: Any = None, *args: Any, token_budget: int = TOKEN_BUDGET, **kwargs: Any) -> None:
        require_count("token_budget", token_budget)
        self.token_budget = token_budget
        self._dtype_named = kwargs.get("dtype") is not None
        kwargs.setdefault("device", default_device())
        if int(os.environ.get("WORLD_SIZE", "1")) > 1 and (kwargs["device"] == "cpu" or not has_accelerator()):
            os.environ.setdefault("ACCELERATE_USE_CPU", "true")  # or each process would do all the work
        super().__init__(_default_model() if pretrained is None else pretrained, *args, **kwargs)
        if hasattr(self, "accelerator"):
            # `hf` sets these only with several GPUs, and then counts the rank within one host.
            self.set_rank(self.accelerator.process_index, self.accelerator.num_processes)

    @classmethod
    def create_from_arg_obj(cls, arg_dict: dict[str, Any], additional_config: dict[str, Any] | None = None) -> Any:
        if "pretrained" not in arg_dict:
            arg_dict["pretrained"] = _default_model()  # in place: the harness names the output folder from this dict
        return super().create_from_arg_obj(arg_dict, additional_config)

    def create_model(self, create: Callable[..., None], arguments: dict[str, Any]) -> None:
        create(**arguments if self._dtype_named else arguments | {"dtype": default_dtype(self.device)})

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer.from_backend(self.causal_backend, self.tokenizer)

    @cached_property
    def causal_backend(self) -> TransformersBackend:
        known = {
            "context_length": self.named_max_length,
            "revision": None if self.revision == "main" else self.revision,
        }
        if self.peft or self.delta:
            known |= {"name": self.peft or self.delta, "base_model": self.pretrained}
        known = {name: value for name, value in known.items() if value}
        return TransformersBackend(self.model, self.tokenizer, self.token_budget, self.mixed_precision_dtype, **known)

    @property
    def seed(self) -> int:
        """The one that --seed gave to torch."""
        return initial_seed()

    def codec(self) -> Codec:
        return Codec(self.tokenizer, self.causal_backend.info, self.chat_template_args)

    def joint_logprobs(self, pairs: Iterable[tuple[str, str]]) -> list[JointLogprobs]:
        """Each (prompt, answer) pair's log-probability after its prompt, and after no prompt at all."""
        pairs = list(pairs)
        records = self.scorer.score([q for q, _ in pairs], [a for _, a in pairs], pool_size=1, progress=False)
        return [JointLogprobs(record.logp_with_question_bits, record.logp_without_question_bits) for record in records]

    def causal_requests(self, requests: Sequence[TaskRequest]) -> list[Any]:
        """Makes no collective call, since the harness does not pad our requests to an equal number on each rank."""
        groups = (list(group) for _, group in groupby(requests, key=lambda request: id(request.task)))
        return [response for group in groups for response in group[0].task.respond(self, group)]

    def set_cache_hook(self, cache_hook: Any) -> None:
        """Give these weights a table of their own in the cache, because the harness's keys omit the model."""
        super().set_cache_hook(cache_hook)
        if (store := cache_hook.dbdict) is not None:
            store.tablename = f"model_{self.causal_backend.fingerprint()}_{self.mixed_precision_dtype}"
            store.conn.execute("PRAGMA journal_mode = DELETE")  # with none, a kill during a write can ruin the file
            store.conn.execute(f'CREATE TABLE IF NOT EXISTS "{store.tablename}" (key TEXT PRIMARY KEY, value BLOB)')
            store.commit()
