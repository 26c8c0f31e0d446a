"""`hf-causal`: the harness's `hf` model, which can also score an answer with its question and without."""

import logging
import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from lm_eval.models.huggingface import HFLM

from lm_eval_causal.backends.hf import adapters
from lm_eval_causal.backends.hf.backend import TransformersBackend
from lm_eval_causal.backends.hf.loading import (
    DEFAULT_MODEL,
    default_device,
    default_dtype,
    has_accelerator,
    load_whole,
    origin,
)
from lm_eval_causal.core.options import require_count
from lm_eval_causal.harness.causal_lm import CausalLM
from lm_eval_causal.harness.internals import ModelInternals

log = logging.getLogger(__name__)


def _default_model() -> str:
    log.warning("No model was named, so this run uses %s. Name one with --model_args pretrained=NAME.", DEFAULT_MODEL)
    return DEFAULT_MODEL


class CausalHFLM(CausalLM, ModelInternals, HFLM):
    """Takes every argument of `hf`, and `token_budget`: the most tokens in one batch of our tasks."""

    def __init__(self, pretrained: Any = None, *args: Any, token_budget: int | None = None, **kwargs: Any) -> None:
        if token_budget is not None:
            require_count("token_budget", token_budget)
        self.token_budget = token_budget
        self._dtype_named = kwargs.get("dtype") is not None
        kwargs.setdefault("device", default_device())
        if int(os.environ.get("WORLD_SIZE", "1")) > 1 and (kwargs["device"] == "cpu" or not has_accelerator()):
            os.environ.setdefault("ACCELERATE_USE_CPU", "true")  # or each process would do all the work
        pretrained = _default_model() if pretrained is None else pretrained
        if isinstance(pretrained, Path):
            pretrained = str(pretrained)
        revision = kwargs.get("revision")
        if isinstance(pretrained, str) and (base := adapters.adapter_base(pretrained, revision)):
            pretrained, kwargs["peft"] = base, pretrained
        if (
            (adapter := kwargs.get("peft"))
            and not kwargs.get("tokenizer")
            and adapters.has_tokenizer(adapter, revision)
        ):
            kwargs["tokenizer"] = adapter
        # `hf` ties the head to the embeddings wherever the config says so, even where the checkpoint has a head of its
        # own, as flan-t5 has. Loading has already tied those that should be.
        with ExitStack() as self._loading:
            if not isinstance(pretrained, str):
                self._keep_head(pretrained)
            super().__init__(pretrained, *args, **kwargs)
        if hasattr(self, "accelerator"):
            # `hf` sets these only with several GPUs, and then counts the rank within one host.
            self.set_rank(self.accelerator.process_index, self.accelerator.num_processes)

    @classmethod
    def create_from_arg_obj(cls, arg_dict: dict[str, Any], additional_config: dict[str, Any] | None = None) -> Any:
        if "pretrained" not in arg_dict:
            arg_dict["pretrained"] = _default_model()  # in place: the harness names the output folder from this dict
        return super().create_from_arg_obj(arg_dict, additional_config)

    def create_model(self, create: Callable[..., None], arguments: dict[str, Any]) -> None:
        adapter, revision, family = arguments["peft"], arguments["revision"], self.AUTO_MODEL_CLASS
        changes = {"peft": None} | (
            {} if self._dtype_named else {"dtype": default_dtype(self.device, arguments["pretrained"])}
        )
        with patch.object(self, "AUTO_MODEL_CLASS", SimpleNamespace(from_pretrained=partial(load_whole, family))):
            create(**arguments | changes | ({"peft": adapter} if arguments["delta"] else {}))
        if adapter:  # `hf` would cut the embeddings down to the tokenizer's size, and so change every probability
            from peft import PeftModel

            adapters.apply_own_template(self.tokenizer, adapter, revision)
            adapters.fit_embeddings(self.model, self.tokenizer, adapter, revision)
            self.set_model(PeftModel.from_pretrained(self.model, adapter, revision=revision))
        self._keep_head(self.model)

    def _keep_head(self, model: Any) -> None:
        self._loading.enter_context(patch.object(model, "tie_weights", lambda *_, **__: None))

    @cached_property
    def causal_backend(self) -> TransformersBackend:
        known: dict[str, Any] = {"context_length": self.named_max_length}
        if isinstance(self.pretrained, str):
            changes = self.peft or self.delta
            known |= origin(changes or self.pretrained, self.revision, changes and self.pretrained)
        return TransformersBackend(self.model, self.tokenizer, self.token_budget, self.mixed_precision_dtype, **known)
