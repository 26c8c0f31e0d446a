"""Generation through transformers' `generate`: sampling, beams, penalties, and models without a fast loop."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from transformers import GenerationConfig, StoppingCriteria, StoppingCriteriaList

from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.options import nearest
from lm_eval_causal.prompts.stopping import StopRule


def check_settings(decoding: Decoding) -> None:
    known = [name for name in vars(GenerationConfig()) if not name.startswith("_")]
    for name in decoding.settings:
        if name not in known:
            hint = nearest(name, [*known, "max_gen_toks", "until"])
            remedy = f"Did you mean {hint}?" if hint else "Use those of transformers' GenerationConfig."
            raise InputError(f"Unknown generation setting {name!r}. {remedy}")
    try:
        GenerationConfig(**decoding.settings)
    except (TypeError, ValueError) as error:
        raise InputError(f"The generation settings are not valid: {error}") from error


def padded(rows: Sequence[Sequence[int]], device: torch.device) -> tuple[Tensor, Tensor]:
    """Rows of ids as one tensor, padded on the right, and the mask of their real tokens."""
    lengths = torch.tensor([len(row) for row in rows], device=device)
    width = max(map(len, rows))
    ids = torch.tensor([[*row, *[0] * (width - len(row))] for row in rows], device=device)
    return ids, torch.arange(width, device=device) < lengths[:, None]


class _AtStop(StoppingCriteria):
    def __init__(self, stop: StopRule, skip: int) -> None:
        self.stop, self.skip = stop, skip

    def __call__(self, input_ids: Tensor, scores: Any, **kwargs: Any) -> Tensor:
        done = [self.stop.reached(row) for row in input_ids[:, self.skip :].tolist()]
        return torch.tensor(done, device=input_ids.device)


def generate(model: Any, inputs: dict[str, Any], decoding: Decoding, stop: StopRule, seed: int) -> list[list[int]]:
    """The new tokens of each row. The model's own generation defaults are set aside, so that models are comparable."""
    given = inputs["decoder_input_ids" if model.config.is_encoder_decoder else "input_ids"]
    eos_ids = sorted(stop.eos_ids)
    settings = {
        "max_new_tokens": decoding.max_new_tokens,
        "eos_token_id": eos_ids or None,
        "pad_token_id": eos_ids[0] if eos_ids else 0,  # finished rows are cut at their first EOS
        "decoder_start_token_id": int(given[0, 0]) if model.config.is_encoder_decoder else None,
    }
    device = model.device
    with ExitStack() as stack:
        for module in model.modules():
            if "generation_config" in vars(module):
                stack.enter_context(patch.object(module, "generation_config", GenerationConfig()))
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        (torch.cuda.default_generators[device.index] if device.type == "cuda" else torch).manual_seed(seed)
        output = model.generate(
            **inputs,
            generation_config=GenerationConfig(**settings | dict(decoding.settings)),
            stopping_criteria=StoppingCriteriaList([_AtStop(stop, given.shape[1])]),
        )
    return output[:, given.shape[1] :].tolist()
