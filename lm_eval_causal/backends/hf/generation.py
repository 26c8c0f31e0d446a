"""Generation through transformers' `generate`, for beam search, penalties and models that our own loop cannot run."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteria, StoppingCriteriaList

from lm_eval_causal.backends.hf.devices import steps_between_reads, to_device
from lm_eval_causal.backends.hf.head import Head
from lm_eval_causal.backends.hf.overrides import overridden
from lm_eval_causal.backends.hf.sampling import LOOP_SETTINGS, SAMPLING, Sampler, warpers
from lm_eval_causal.core.checks import nearest
from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.prompts.stopping import StopRule

_BATCHABLE = LOOP_SETTINGS | {"min_new_tokens"}


def can_batch(decoding: Decoding) -> bool:
    """Whether batching leaves the answers unchanged. With beams or banned n-grams, for example, it may not."""
    return decoding.settings.keys() <= _BATCHABLE


def check_settings(decoding: Decoding) -> None:
    """Raise `InputError` for a generation setting that transformers does not know, or whose value it refuses."""
    known = [name for name in vars(GenerationConfig()) if not name.startswith("_")]
    for name in decoding.settings:
        if name not in known:
            hint = nearest(name, [*known, "max_gen_toks", "until"])
            remedy = f"Did you mean {hint}?" if hint else "Use those of transformers' GenerationConfig."
            raise InputError(f"Unknown generation setting {name!r}. {remedy}")
    penalty = decoding.settings.get("repetition_penalty", 1)
    if not isinstance(penalty, int | float) or penalty <= 0:
        raise InputError(f"The generation setting repetition_penalty must be a number above 0, not {penalty!r}.")
    try:
        GenerationConfig(**decoding.settings)
        warpers(decoding)
    except (TypeError, ValueError) as error:
        raise InputError(f"The generation settings are not valid: {error}") from error


@dataclass
class _AtStopString(StoppingCriteria):
    """Stops each sequence in a batch once it has generated a stop string. transformers itself handles EOS tokens."""

    stop: StopRule
    given_tokens: int  # the length of the padded prompts
    interval: int  # new tokens between two checks
    has_beams: bool  # whether the rows are the candidates for one answer

    def __call__(self, input_ids: Tensor, scores: Any, **kwargs: Any) -> Tensor:
        written = input_ids[:, self.given_tokens :]
        if self.has_beams:
            return to_device(self.stop.ended_beams(written.tolist()), written.device)
        if written.shape[1] % self.interval:
            return torch.zeros(len(written), dtype=torch.bool, device=written.device)
        ends = [self.stop.first_end(row, len(row) - self.interval) for row in written.tolist()]
        return to_device([end is not None for end in ends], written.device)


@contextmanager
def without_own_defaults(model: Any) -> Iterator[None]:
    """Temporarily blank the model's `generation_config`, since the caller passes every setting that should apply."""
    with ExitStack() as stack:
        for module in model.modules():
            if "generation_config" in vars(module):
                stack.enter_context(overridden(module, "generation_config", GenerationConfig()))
        yield


def generate(
    head: Head, inputs: dict[str, Any], decoding: Decoding, stop: StopRule, seeds: Sequence[int]
) -> list[list[int]]:
    """Call `model.generate`, and return each prompt's new tokens. Batch prompts only if `can_batch(decoding)` is true.

    Args:
        head: The output layer of the model to run.
        inputs: The model's inputs.
        decoding: The generation settings.
        stop: Where an answer ends.
        seeds: The seed of each row's random stream.
    """
    model = head.model
    given = inputs["decoder_input_ids" if model.config.is_encoder_decoder else "input_ids"]
    eos_ids = sorted(stop.model_eos_ids)
    settings = {
        "max_new_tokens": decoding.max_new_tokens,
        "eos_token_id": eos_ids or None,
        "pad_token_id": eos_ids[0] if eos_ids else 0,  # finished rows are cut at their first EOS
        "decoder_start_token_id": int(given[0, 0]) if model.config.is_encoder_decoder else None,
    }
    batched = can_batch(decoding)
    processors = LogitsProcessorList()
    if batched and decoding.samples:  # transformers would draw all rows from one stream, so we draw the tokens
        processors.append(Sampler(decoding, seeds, head.device))
        decoding = decoding.without(*SAMPLING)
    criteria = StoppingCriteriaList()
    if stop.reads_text:
        interval = steps_between_reads(head.device) if batched else 1
        criteria.append(_AtStopString(stop, given.shape[1], interval, has_beams="num_beams" in decoding.settings))

    config = GenerationConfig(**(settings | dict(decoding.settings)))
    with without_own_defaults(model), _seeded(seeds[0], given.device), head.generating(len(given)):
        output = model.generate(
            **inputs, generation_config=config, logits_processor=processors, stopping_criteria=criteria
        )
    rows = output[:, given.shape[1] :].tolist()
    return [row[: stop.first_end(row)] for row in rows] if batched else rows


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the device's random generator, and restore it afterwards."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(seed)
        else:
            torch.manual_seed(seed)
        yield
