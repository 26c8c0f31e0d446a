"""`hf-causal`: the harness's `hf` model, with our back end for our tasks and for log-likelihood requests."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from lm_eval.models.huggingface import HFLM
from transformers import PreTrainedModel

from lm_eval_causal.backends.hf import adapters
from lm_eval_causal.backends.hf.backend import TransformersBackend
from lm_eval_causal.backends.hf.loading import (
    DEFAULT_MODEL,
    default_device,
    load_in_safe_dtype,
    load_whole,
    origin,
)
from lm_eval_causal.backends.hf.overrides import overridden
from lm_eval_causal.backends.hf.processes import share_work_between_cpu_processes
from lm_eval_causal.core.checks import require_count
from lm_eval_causal.harness import patches
from lm_eval_causal.harness.causal_lm import CausalLM
from lm_eval_causal.harness.config import refuse_task_options
from lm_eval_causal.harness.internals import ModelInternals

log = logging.getLogger(__name__)


class CausalHFLM(CausalLM, ModelInternals, HFLM):
    """The harness's `hf` model, with a back end for our tasks.

    It loads a model as `hf` does, with four differences. With no dtype named, it chooses one in which rounding does not
    matter. It refuses a checkpoint that lacks weights. It keeps a checkpoint's own head. And it keeps the embeddings
    that an adapter was trained with.

    Args:
        pretrained: A name on the hub, a folder, or a loaded model. It may be a PEFT adapter. By default, pythia-70m.
        token_budget: The most tokens in one batch of our tasks. By default it is chosen from a GPU's free memory.
        *args, **kwargs: Any other argument of `hf`.
    """

    def __init__(
        self,
        pretrained: str | Path | PreTrainedModel | None = None,
        *args: Any,
        token_budget: int | None = None,
        **kwargs: Any,
    ) -> None:
        refuse_task_options(kwargs)
        if token_budget is not None:
            require_count("token_budget", token_budget)
        self.token_budget = token_budget
        self._dtype_is_named = kwargs.get("dtype") is not None
        kwargs.setdefault("device", default_device())
        share_work_between_cpu_processes(kwargs["device"])
        if pretrained is None:
            pretrained = _default_model()
        if isinstance(pretrained, Path):
            pretrained = str(pretrained)
        pretrained, adapter_arguments = _resolve_adapter(pretrained, kwargs)

        patches.freeze_imported_objects()
        with ExitStack() as self._until_initialised:
            if not isinstance(pretrained, str):
                self._keep_head(pretrained)
            super().__init__(pretrained, *args, **(kwargs | adapter_arguments))
        if hasattr(self, "accelerator"):
            # `hf` sets these only with several GPUs, and then counts the rank within one host.
            self.set_rank(self.accelerator.process_index, self.accelerator.num_processes)

    @classmethod
    def create_from_arg_obj(cls, arg_dict: dict[str, Any], additional_config: dict[str, Any] | None = None) -> Any:
        """The harness's constructor for --model_args. It names the output folder from `arg_dict`, so we add to that."""
        if "pretrained" not in arg_dict:
            arg_dict["pretrained"] = _default_model()
        return super().create_from_arg_obj(arg_dict, additional_config)

    @cached_property
    def causal_backend(self) -> TransformersBackend:
        """The back end through which our tasks run this model."""
        description: dict[str, Any] = {"context_length": self.named_max_length}
        if isinstance(self.pretrained, str):
            added_weights = self.peft or self.delta
            if added_weights:
                description |= origin(added_weights, self.revision, base=self.pretrained)
            else:
                description |= origin(self.pretrained, self.revision, base=None)
        autocast = self.mixed_precision_dtype
        return TransformersBackend(self.model, self.tokenizer, self.token_budget, autocast, **description)

    @property
    def max_request_tokens(self) -> int:
        return self.max_length + 1  # the last token is scored, but not read

    def scores_stock_requests(self) -> bool:
        """Only where ours has been measured to be faster: for a decoder that takes the fast path, on a CPU."""
        if self.device.type != "cpu" or self.is_encoder_decoder or self.softmax_dtype is not None:
            return False
        return self.causal_backend.takes_fast_path()

    def create_model(self, create: Callable[..., None], arguments: dict[str, Any]) -> None:
        """Load the weights. `hf` calls this as it initialises, with its loading method and the arguments for it."""

        def load_weights(dtype: Any) -> PreTrainedModel:
            return self._load_weights(create, arguments | {"dtype": dtype})

        takes_no_dtype = arguments["autogptq"] or arguments["gptqmodel"]
        if self._dtype_is_named or takes_no_dtype:
            model = load_weights(arguments["dtype"])
        else:
            model = load_in_safe_dtype(load_weights, self.tokenizer, self.device)
        self.set_model(model)
        self._keep_head(model)

    def _load_weights(self, create: Callable[..., None], arguments: dict[str, Any]) -> PreTrainedModel:
        """Have `hf` load the model, and take it from there, so that it can be freed and loaded in another dtype."""
        adapter = arguments["peft"]
        if not arguments["delta"]:  # with both, `hf` raises its own error
            # We add the adapter ourselves: `hf` would cut the embeddings down to the tokenizer's size, and so change
            # every probability.
            arguments = arguments | {"peft": None}
        with overridden(self, "AUTO_MODEL_CLASS", _WholeCheckpoints(self.AUTO_MODEL_CLASS)):
            create(**arguments)
        model = self.model
        self.set_model(None)
        if not adapter:
            return model

        from peft import PeftModel

        revision = arguments["revision"]
        adapters.apply_own_template(self.tokenizer, adapter, revision)
        adapters.fit_embeddings(model, self.tokenizer, adapter, revision)
        return PeftModel.from_pretrained(model, adapter, revision=revision)

    def _keep_head(self, model: PreTrainedModel) -> None:
        """Make the call of `tie_weights` with which `hf` ends its loading do nothing.

        It ties the head to the embeddings wherever the config says so, even where the checkpoint has a head of its own,
        as flan-t5 has. transformers has already tied those that should be.
        """
        self._until_initialised.enter_context(overridden(model, "tie_weights", lambda: None))


@dataclass(frozen=True)
class _WholeCheckpoints:
    """Stands in for one of transformers' auto classes, and refuses a checkpoint that lacks weights."""

    auto_class: Any

    def from_pretrained(self, name: str, **options: Any) -> PreTrainedModel:
        return load_whole(self.auto_class, name, **options)


def _default_model() -> str:
    log.warning("No model was named, so this run uses %s. Name one with --model_args pretrained=NAME.", DEFAULT_MODEL)
    return DEFAULT_MODEL


def _resolve_adapter(
    pretrained: str | PreTrainedModel, arguments: dict[str, Any]
) -> tuple[str | PreTrainedModel, dict[str, Any]]:
    """Let `pretrained` name an adapter, and let an adapter bring its own tokenizer.

    Returns the model for `hf` to load, and the arguments to add to the user's.
    """
    revision = arguments.get("revision")
    adapter = arguments.get("peft")
    base = adapters.adapter_base(pretrained, revision) if isinstance(pretrained, str) else None
    if base:
        adapter = pretrained
    if not adapter:
        return pretrained, {}
    added = {"peft": adapter}
    if not arguments.get("tokenizer") and adapters.has_tokenizer(adapter, revision):
        added["tokenizer"] = adapter
    return base or pretrained, added
