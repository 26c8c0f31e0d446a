"""`vllm-causal`: the harness's `vllm` model, which can also run our tasks."""

import logging
from collections.abc import Sequence
from functools import cached_property
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

from lm_eval_causal.backends.served.backend import ServedBackend
from lm_eval_causal.backends.served.calls import Card, ServerError
from lm_eval_causal.backends.served.in_process import InProcessEngine
from lm_eval_causal.backends.served.loading import Served, attach
from lm_eval_causal.backends.served.vllm import SETTINGS
from lm_eval_causal.core.errors import ModelError
from lm_eval_causal.harness.causal_lm import CausalLM
from lm_eval_causal.harness.internals import VLLMInternals

if not find_spec("vllm"):
    raise ModelError("vllm-causal needs vLLM in this environment. Install it, or use server-causal with a server.")

from lm_eval.models.vllm_causallms import VLLM
from vllm import SamplingParams

log = logging.getLogger(__name__)


class CausalVLLM(CausalLM, VLLMInternals, VLLM):
    """Takes every argument of `vllm`."""

    @cached_property
    def _served(self) -> Served:
        arguments, adapter = self.model_args, self.lora_request and self.lora_request.lora_path
        if reloads := self.data_parallel_size > 1:
            log.warning(
                "With data_parallel_size, the harness loads the model anew for each step of our tasks. "
                "Serving the replicas, and giving their addresses to server-causal, is faster."
            )
        dtype = arguments["dtype"] if reloads else self.model.llm_engine.model_config.dtype
        card = Card(
            engine=f"vLLM {version('vllm')}",
            name=adapter or arguments["model"],
            source=arguments["model"],
            tokenizer=arguments["tokenizer"] or arguments["model"],
            context_length=self.max_length - 1,
            settings=SETTINGS,
            reuse_remedy="Use vLLM 0.35 or later, and leave enable_prefix_caching on.",
            dtype=None if dtype == "auto" else str(dtype).removeprefix("torch."),
            revision=arguments["revision"],
            base_model=adapter and arguments["model"],
            variant=str(arguments["quantization"]),
        )
        options = {"revision": arguments["tokenizer_revision"], "trust_remote_code": arguments["trust_remote_code"]}
        tokenizer = arguments["tokenizer"] or None
        engine = InProcessEngine(card, self._generate, reloads)
        return attach(engine, tokenizer, add_bos_token=self.add_bos_token, **options)

    @cached_property
    def causal_backend(self) -> ServedBackend:
        return self._served.backend

    @property
    def causal_tokenizer(self) -> Any:
        """transformers' own, since vLLM wraps some in classes that do less."""
        return self._served.tokenizer

    def prompt_settings(self) -> dict[str, Any]:
        thinking = {} if self.enable_thinking is None else {"enable_thinking": self.enable_thinking}
        return super().prompt_settings() | {"chat_template_args": (self.chat_template_args or {}) | thinking}

    def _generate(self, requests: list[list[int]], settings: list[dict[str, Any]]) -> Sequence[Any]:
        try:
            params = [SamplingParams(**one) for one in settings]
        except (TypeError, ValueError) as error:  # an older release lacks the fields that reuse a prefix
            raise ServerError(f"vLLM refuses a setting: {error}") from error
        size, self.batch_size = self.batch_size, 1  # type: ignore[has-type]  # "auto" would add a bar for each step
        try:
            return self.model_generate(requests, params)
        finally:
            self.batch_size = size
