"""Half precision: which dtype a model really computes in, and how much its rounding changes the log-probabilities."""

import logging
import math
from contextlib import ExitStack
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from lm_eval_causal.backends.hf.devices import input_device, to_device
from lm_eval_causal.backends.hf.head import Head
from lm_eval_causal.backends.hf.identity import decoder_start
from lm_eval_causal.backends.hf.modes import evaluating
from lm_eval_causal.prompts.vocabulary import Vocabulary

log = logging.getLogger(__name__)

_PROMPT = "The ferry left the harbour at seven, an hour late, with forty crates of lemons and a piano on deck."
_ANSWER = (
    " Nobody on the island had ordered a piano, so the captain asked the schoolteacher what he should do with it. She "
    "said that the hall had room, if six people would carry it up the hill before the rain. By noon they had moved it "
    "300 yards, and lost one wheel. The owner wrote in March to ask where it was, and was invited to the first concert."
)
_MAX_PROMPT_TOKENS = 24
_MAX_ANSWER_TOKENS = 80
# The most that rounding may move a token's log-probability, in nats. SmolLM2 in bfloat16 passes, float16 Pythia fails.
_TOLERATED_CHANGE = 0.06


@dataclass(frozen=True)
class RoundingProblem:
    """The finding that a model's log-probabilities cannot be trusted in a half-precision dtype."""

    dtype: str
    change: float  # the mean change in nats a token; NaN or infinite where the model overflows

    def __str__(self) -> str:
        if not math.isfinite(self.change):
            return f"In {self.dtype}, this model gives log-probabilities that are not finite."
        return f"In {self.dtype}, rounding alone moves this model's values by {self.change:.2f} nats a token."


def dtype_name(dtype: torch.dtype) -> str:
    """Return a dtype's name as users write it, such as "float16"."""
    return str(dtype).removeprefix("torch.")


def is_half(dtype: torch.dtype) -> bool:
    """Whether `dtype` has fewer bits than float32."""
    return dtype.itemsize < torch.float32.itemsize


def compute_dtype(model: PreTrainedModel) -> torch.dtype:
    """The dtype of the model's matrix products: that of autocast where it is on, and otherwise that of the weights."""
    device_type = input_device(model).type
    if torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type):
        return torch.get_autocast_dtype(device_type)
    return model.dtype


def wrapped_autocast(head: Head) -> torch.dtype | None:
    """The dtype of the autocast that accelerate wraps around a model's `forward`, as under Trainer(bf16=True).

    It is found by running one token, and looking at whether autocast is on when the pass reaches the head.
    """
    if "forward" not in vars(head.model):
        return None
    device_type = head.device.type
    seen: list[torch.dtype] = []

    def note_autocast(_module: nn.Module, _args: tuple[Tensor, ...]) -> None:
        if torch.is_autocast_enabled(device_type):
            seen.append(torch.get_autocast_dtype(device_type))

    with head.module.register_forward_pre_hook(note_autocast):
        head.one_token_logits()
    return seen[0] if seen else None


def find_rounding_problem(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> RoundingProblem | None:
    """Measure whether half-precision rounding distorts the model's log-probabilities. Returns None if it does not.

    One sentence is scored twice, the second time with the embeddings scaled by one rounding step. In exact arithmetic
    the two would hardly differ, so their difference measures the rounding. Comparing with float32 would be more direct,
    but a copy in float32 might not fit in memory.
    """
    dtype = compute_dtype(model)
    if not is_half(dtype):
        return None
    vocabulary = Vocabulary(tokenizer)
    size = model.get_input_embeddings().num_embeddings
    prompt = [token % size for token in vocabulary.encode(_PROMPT, wrapped=True)[:_MAX_PROMPT_TOKENS]]
    answer = [token % size for token in vocabulary.encode(_ANSWER)[:_MAX_ANSWER_TOKENS]]

    def scale_by_one_step(_module: nn.Module, _args: tuple[Tensor, ...], embeddings: Tensor) -> Tensor:
        return embeddings * (1 + torch.finfo(dtype).eps)

    with evaluating(model), ExitStack() as hooks:
        original = _answer_logprobs(model, prompt, answer)
        for layer in _embedding_layers(model):
            hooks.enter_context(layer.register_forward_hook(scale_by_one_step))
        perturbed = _answer_logprobs(model, prompt, answer)
    change = float((original - perturbed).abs().mean())
    if change <= _TOLERATED_CHANGE:  # which is false for NaN
        return None
    return RoundingProblem(dtype_name(dtype), change)


def warn_if_rounding_matters(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
    """Warn if rounding distorts the log-probabilities of a model kept in half precision, by choice or by necessity."""
    problem = find_rounding_problem(model, tokenizer)
    if problem:
        log.warning(
            "%s It is kept in that dtype. Where memory and quantisation allow it, float32 avoids this.", problem
        )


def _embedding_layers(model: PreTrainedModel) -> set[nn.Module]:
    """Return the input embedding modules. An encoder and its decoder may each have one, even with tied weights."""
    if model.config.is_encoder_decoder:
        return {model.get_encoder().get_input_embeddings(), model.get_decoder().get_input_embeddings()}
    return {model.get_input_embeddings()}


def _answer_logprobs(model: PreTrainedModel, prompt: list[int], answer: list[int]) -> Tensor:
    """The log-probability of each answer token, from one ordinary forward pass."""
    device = input_device(model)
    if model.config.is_encoder_decoder:
        decoder_ids = [*decoder_start(model), *answer[:-1]]
        inputs = {"input_ids": to_device([prompt], device), "decoder_input_ids": to_device([decoder_ids], device)}
    else:
        inputs = {"input_ids": to_device([prompt + answer[:-1]], device)}
    logits = model(**inputs, attention_mask=torch.ones_like(inputs["input_ids"]), use_cache=False).logits
    logprobs = logits[0, -len(answer) :].float().log_softmax(-1).cpu()
    return logprobs[range(len(answer)), answer]
