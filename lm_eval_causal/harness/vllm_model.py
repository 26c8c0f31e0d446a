"""`vllm-causal`: the harness's `vllm` model, which can also run our tasks."""

import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

from lm_eval_causal.backends.model_files import files_version
from lm_eval_causal.backends.served.backend import ServedBackend
from lm_eval_causal.backends.served.calls import ModelCard, ServerError
from lm_eval_causal.backends.served.in_process import InProcessEngine
from lm_eval_causal.backends.served.loading import Served, attach
from lm_eval_causal.backends.served.sampling import served_hf_decoding
from lm_eval_causal.backends.served.vllm import SETTINGS
from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.core.errors import ModelError
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.core.hf_decoding import HFDecoding
from lm_eval_causal.core.secrets import is_secret_name
from lm_eval_causal.harness.causal_lm import CausalLM
from lm_eval_causal.harness.config import refuse_task_options
from lm_eval_causal.harness.internals import VLLMInternals

if not find_spec("vllm"):
    raise ModelError("vllm-causal needs vLLM in this environment. Install it, or use server-causal with a server.")

from lm_eval.models.vllm_causallms import VLLM
from vllm import SamplingParams

log = logging.getLogger(__name__)

# The vLLM arguments that change no log-probability beyond rounding. Changing any other counts as a different model.
_RESOURCE_ARGUMENTS = (
    "cpu_offload_gb",
    "enable_prefix_caching",
    "enforce_eager",
    "gpu_memory_utilization",
    "max_model_len",
    "max_num_batched_tokens",
    "max_num_seqs",
    "pipeline_parallel_size",
    "seed",
    "tensor_parallel_size",
    "trust_remote_code",
)


class CausalVLLM(CausalLM, VLLMInternals, VLLM):
    """The harness's `vllm` model, extended to run our tasks. It takes every argument of `vllm`."""

    batch_size: int | str
    enable_thinking: bool | None

    def __init__(self, *args: Any, chat_template_args: dict[str, Any] | None = None, **kwargs: Any) -> None:
        refuse_task_options(kwargs)
        # Save enable_thinking first, since the harness's `VLLM` class discards it from chat_template_args.
        template_args = dict(chat_template_args or {})
        enable_thinking = template_args.pop("enable_thinking", None)
        super().__init__(*args, chat_template_args=template_args, **kwargs)
        if self.enable_thinking is None:
            self.enable_thinking = enable_thinking
        if self.lora_request:  # the harness's class would render prompts with the base model's template
            self.hf_chat_template = self.causal_tokenizer.chat_template

    @cached_property
    def causal_backend(self) -> ServedBackend:
        return self._served.backend

    @property
    def causal_tokenizer(self) -> Any:
        """The transformers tokenizer itself, since vLLM wraps some tokenizers in classes with fewer features."""
        return self._served.tokenizer

    @property
    def max_request_tokens(self) -> int:
        return self.max_length - 1  # vLLM has to generate one token, even when scoring

    def prompt_settings(self) -> dict[str, Any]:
        template_args = dict(self.chat_template_args or {})
        if self.enable_thinking is not None:
            template_args["enable_thinking"] = self.enable_thinking
        return super().prompt_settings() | {"chat_template_args": template_args}

    def hf_decoding(self, own: Decoding, gen_kwargs: Mapping[str, Any]) -> HFDecoding:
        card = self._card(reloads=self.data_parallel_size > 1)
        tokenizer_name = self.causal_tokenizer.name_or_path
        return served_hf_decoding(own, gen_kwargs, card, self.causal_backend.info, tokenizer_name)

    def result_settings(self) -> dict[str, Any]:
        return super().result_settings() | {"engine_seed": self.model_args["seed"]}

    @cached_property
    def _served(self) -> Served:
        reloads = self.data_parallel_size > 1
        if reloads:
            log.warning(
                "With data_parallel_size, the harness loads the model anew for each step of our tasks. "
                "Serving the replicas, and giving their addresses to server-causal, is faster."
            )
        return attach(
            InProcessEngine(self._card(reloads), self._generate, reloads),
            tokenizer=self.model_args["tokenizer"] or None,
            revision=self.model_args["tokenizer_revision"],
            trust_remote_code=self.model_args["trust_remote_code"],
            add_bos_token=self.add_bos_token,
        )

    def _card(self, reloads: bool) -> ModelCard:
        """Describe the model's name, dtype and limits. With `reloads` (data parallelism), no engine reports a dtype."""
        arguments = self.model_args
        adapter = self.lora_request.lora_path if self.lora_request else None
        dtype = arguments["dtype"] if reloads else self.model.llm_engine.model_config.dtype
        return ModelCard(
            engine=f"vLLM {version('vllm')}",
            name=adapter or arguments["model"],
            source=adapter or arguments["model"],
            tokenizer=arguments["tokenizer"] or arguments["model"],
            context_length=self.max_length - 1,
            settings=SETTINGS,
            reuse_remedy="Use vLLM 0.35 or later, and leave enable_prefix_caching on.",
            dtype=None if dtype == "auto" else str(dtype).removeprefix("torch."),
            revision=arguments["revision"],
            base_model=arguments["model"] if adapter else None,
            variant=self._variant(adapter),
        )

    def _variant(self, adapter: str | None) -> str:
        """Hash the model's files and the vLLM arguments that change its log-probabilities."""
        files = [files_version(self.model_args["model"], self.model_args["revision"])]
        if adapter:
            files.append(files_version(adapter))
        arguments = {
            name: value
            for name, value in self.model_args.items()
            if name not in _RESOURCE_ARGUMENTS and not is_secret_name(name)
        }
        return fingerprint(files, arguments)

    def _generate(self, requests: list[list[int]], settings: list[dict[str, Any]]) -> Sequence[Any]:
        try:
            params = [SamplingParams(**fields) for fields in settings]
        except (TypeError, ValueError) as error:  # an older release lacks the fields that reuse a prefix
            raise ServerError(f"vLLM refuses a setting: {error}") from error
        batch_size = self.batch_size
        self.batch_size = 1  # here batch_size only decides whether vLLM shows a progress bar per step ("auto" does)
        try:
            return self.model_generate(requests, params)
        finally:
            self.batch_size = batch_size
