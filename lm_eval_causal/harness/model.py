"""`hf-causal`: the harness's `hf` model, extended to run our tasks and to speed up most standard requests."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from lm_eval.models.huggingface import HFLM
from transformers import AutoModelForCausalLM, PreTrainedModel

from lm_eval_causal.backends.base import naming_prompts
from lm_eval_causal.backends.hf import adapters
from lm_eval_causal.backends.hf.backend import TransformersBackend
from lm_eval_causal.backends.hf.devices import profile_of
from lm_eval_causal.backends.hf.finite import refusing_broken_logits
from lm_eval_causal.backends.hf.loading import (
    DEFAULT_MODEL,
    decoder_class,
    default_device,
    load_in_safe_dtype,
    load_whole,
    origin,
)
from lm_eval_causal.backends.hf.overrides import overridden
from lm_eval_causal.backends.hf.processes import share_work_between_cpu_processes
from lm_eval_causal.backends.hf.sampling import LOOP_SETTINGS
from lm_eval_causal.backends.hf.self_check import Sharing
from lm_eval_causal.core.checks import require_count
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.core.secrets import is_secret_name
from lm_eval_causal.harness import patches, stock_generation
from lm_eval_causal.harness.causal_lm import CausalLM
from lm_eval_causal.harness.config import refuse_task_options
from lm_eval_causal.harness.internals import ModelInternals
from lm_eval_causal.scoring.model import LanguageModel

log = logging.getLogger(__name__)

# Loading arguments that need no fingerprint: they are stored with the run, or only say where files and weights go.
# Any other, such as `subfolder`, `gguf_file` or `attn_implementation`, may change a given model commit's outputs.
_ORDINARY_ARGUMENTS = frozenset(
    {
        *("pretrained", "revision", "dtype", "peft", "delta", "quantization_config", "trust_remote_code"),
        *("cache_dir", "force_download", "local_files_only", "low_cpu_mem_usage", "proxies", "weights_only"),
        *("device_map", "gpus", "max_cpu_memory", "max_memory_per_gpu", "offload_folder", "parallelize", "tp_plan"),
    }
)
_OFF_BY_DEFAULT = ("autogptq", "gguf_file", "gptqmodel", "subfolder")  # `hf` passes these on even when not given


class CausalHFLM(CausalLM, ModelInternals, HFLM):
    """The harness's `hf` model (`HFLM`), extended with an inference back end that runs this package's tasks.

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
        self._loaded_with: dict[str, Any] = {}
        self._dtype_is_named = kwargs.get("dtype") is not None
        kwargs.setdefault("device", default_device())
        share_work_between_cpu_processes(kwargs["device"])
        if pretrained is None:
            pretrained = _default_model()
        if isinstance(pretrained, int | float):
            raise InputError(f"pretrained={pretrained} was read as a number. Name a folder as ./{pretrained}.")
        if isinstance(pretrained, Path):
            pretrained = str(pretrained)
        pretrained, adapter_arguments = _resolve_adapter(pretrained, kwargs)

        patches.freeze_imported_objects()
        with ExitStack() as self._until_initialised:
            if not isinstance(pretrained, str):
                self._keep_head(pretrained)
            super().__init__(pretrained, *args, **(kwargs | adapter_arguments))
        if hasattr(self, "accelerator"):
            # Set rank and world size here, since `HFLM` sets them only with several GPUs, and uses the per-host rank.
            self.set_rank(self.accelerator.process_index, self.accelerator.num_processes)

    @classmethod
    def create_from_arg_obj(cls, arg_dict: dict[str, Any], additional_config: dict[str, Any] | None = None) -> Any:
        """Build the model from --model_args. A default model name is added to `arg_dict`, to name the output folder."""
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
        return TransformersBackend(
            self.model, self.tokenizer, self.token_budget, autocast, self._loaded_with, **description
        )

    @cached_property
    def language_model(self) -> LanguageModel:
        """This model wrapped for scoring, with a weights hash if an adapter or loading argument may have changed it."""
        backend = self.causal_backend
        if backend.info.description.commit and (self._loaded_with or self.peft or self.delta):
            backend.record_fingerprint()
        return super().language_model

    @property
    def max_request_tokens(self) -> int:
        return self.max_length + 1  # the last token is scored, but not read

    def scores_stock_requests(self) -> bool:
        """Whether our back end replaces `HFLM`'s scoring. It does only where faster: CPU decoders with prefix reuse."""
        if self.is_encoder_decoder or self.softmax_dtype is not None:
            return False
        if not profile_of(self.device).scores_stock_requests:
            return False
        return self.causal_backend.sharing >= Sharing.CACHE

    def generate_until(self, requests: Sequence[Any], disable_tqdm: bool = False) -> list[str]:
        """Generate for standard harness tasks. Raises on NaN or infinite logits, where `HFLM` would emit token 0."""
        settings = {fingerprint(request.args[1]): request.args[1] for request in requests}
        is_ours = {key: self._suits_our_loop(gen_kwargs) for key, gen_kwargs in settings.items()}
        ours = {index: request for index, request in enumerate(requests) if is_ours[fingerprint(request.args[1])]}
        others = {index: request for index, request in enumerate(requests) if index not in ours}
        texts: dict[int, str] = {}
        if ours:
            progress = self.rank == 0 and not disable_tqdm
            texts.update(zip(ours, stock_generation.generate_until(self, list(ours.values()), progress), strict=True))
        if others:
            with overridden(self.model, "generate", partial(self._generate_checked, self.model.generate)):
                texts.update(zip(others, super().generate_until(list(others.values()), disable_tqdm), strict=True))
        return [texts[index] for index in range(len(requests))]

    def _suits_our_loop(self, gen_kwargs: Mapping[str, Any]) -> bool:
        """Whether our generation loop matches `HFLM` for these settings. Never for sampling, whose RNG differs."""
        if not (self.scores_stock_requests() and self.causal_backend.takes_fast_path()):
            return False
        try:
            decoding = stock_generation.stock_decoding(self, gen_kwargs)
        except InputError:  # `hf` takes some settings that we refuse, such as max_length
            return False
        return not decoding.samples and decoding.settings.keys() <= LOOP_SETTINGS

    def _generate_checked(self, generate: Callable[..., Any], input_ids: Any, **options: Any) -> Any:
        with (
            naming_prompts(self.tokenizer.batch_decode(input_ids, skip_special_tokens=True)),
            refusing_broken_logits(self.model, len(input_ids)),
        ):
            return generate(input_ids=input_ids, **options)

    def create_model(self, create: Callable[..., None], arguments: dict[str, Any]) -> None:
        """Load the weights. `HFLM.__init__` calls this, passing its own loader `create` and the loader's arguments."""

        def load_weights(dtype: Any) -> PreTrainedModel:
            return self._load_weights(create, arguments | {"dtype": dtype})

        self._loaded_with = _unusual_arguments(arguments)
        takes_no_dtype = arguments["autogptq"] or arguments["gptqmodel"]
        if self._dtype_is_named or takes_no_dtype:
            model = load_weights(arguments["dtype"])
        else:
            model = load_in_safe_dtype(load_weights, self.tokenizer, self.device, self.config)
        self.set_model(model)
        self._keep_head(model)

    def _load_weights(self, create: Callable[..., None], arguments: dict[str, Any]) -> PreTrainedModel:
        """Load the model with `HFLM`'s loader but keep no reference, so it can be freed to reload in another dtype."""
        adapter = arguments["peft"]
        if not arguments["delta"]:  # with both, `hf` raises its own error
            # Load the PEFT adapter separately below: `HFLM` would shrink the embeddings to the tokenizer's size,
            # which changes every probability.
            arguments = arguments | {"peft": None}
        auto_class = self.AUTO_MODEL_CLASS
        if auto_class is AutoModelForCausalLM:
            auto_class = decoder_class(self.config)
        with overridden(self, "AUTO_MODEL_CLASS", _WholeCheckpoints(auto_class)):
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
        """Keep the checkpoint's own LM head, by disabling the `tie_weights` call that `hf` makes after loading.

        It ties the head to the embeddings wherever the config says so, even where the checkpoint has a head of its own,
        as flan-t5 has. transformers has already tied those that should be.
        """
        self._until_initialised.enter_context(overridden(model, "tie_weights", lambda: None))


@dataclass(frozen=True)
class _WholeCheckpoints:
    """Wraps a transformers auto class, so that `from_pretrained` raises if the checkpoint is missing any weights."""

    auto_class: Any

    def from_pretrained(self, name: str, **options: Any) -> PreTrainedModel:
        return load_whole(self.auto_class, name, **options)


def _unusual_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the loading arguments, such as `subfolder`, that may change the model behind a given name and commit."""
    given = {name: value for name, value in arguments.items() if value or name not in _OFF_BY_DEFAULT}
    return {
        name: value for name, value in given.items() if name not in _ORDINARY_ARGUMENTS and not is_secret_name(name)
    }


def _default_model() -> str:
    log.warning("No model was named, so this run uses %s. Name one with --model_args pretrained=NAME.", DEFAULT_MODEL)
    return DEFAULT_MODEL


def _resolve_adapter(
    pretrained: str | PreTrainedModel, arguments: dict[str, Any]
) -> tuple[str | PreTrainedModel, dict[str, Any]]:
    """If `pretrained` is a PEFT adapter, load its base model instead. Use an adapter's tokenizer if it has one.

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
