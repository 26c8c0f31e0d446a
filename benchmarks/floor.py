"""The least time that a block could take: its arithmetic, at the best rate of matrix products that can be measured."""

from functools import partial
from typing import Any

import torch

from benchmarks.common import timed
from lm_eval_causal.backends.hf.matmul import Linear, onednn_linear

_SHAPES = [(640, 512, 2048), (1280, 512, 1024), (1280, 2048, 512), (2048, 2048, 2048)]


@torch.no_grad()
def best_rate() -> float:
    """Float32 operations a second: the best single product over several shapes and every route that we know."""
    rates = []
    for rows, depth, columns in _SHAPES:
        x = torch.randn(rows, depth)
        weight = torch.randn(columns, depth)
        routes = [partial(torch.nn.functional.linear, x, weight), partial(Linear(weight, None), x)]
        if torch.backends.mkldnn.is_available():
            routes.append(partial(onednn_linear, x, weight))
        rates += [2 * rows * depth * columns / timed(route, rounds=8)[0] for route in routes]
    return max(rates)


def operations(model: Any, m: int, p: int, t: int) -> float:
    """For `m` answers of `t` tokens under each of `m` prompts of `p`, by the formulas in docs/studies/speed.md."""
    head = model.get_output_embeddings()
    h = head.weight.numel()
    matrices = {
        name: module.weight.numel()
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear) and module is not head
    }
    config = model.config
    if not config.is_encoder_decoder:
        b = sum(matrices.values())
        nd = config.num_hidden_layers * config.hidden_size
        return m * (2 * b * p + 2 * nd * p**2) + m**2 * t * (2 * b + 2 * h + 4 * nd * (p + t / 2))
    # T5. The encoder's attention is not causal, and the cross-attention's keys and values are needed once a prompt.
    once = sum(
        size
        for name, size in matrices.items()
        if name.startswith("encoder") or name.endswith(("EncDecAttention.k", "EncDecAttention.v"))
    )
    b = sum(matrices.values()) - once
    width = config.num_heads * config.d_kv
    per_prompt = 2 * once * p + 4 * config.num_layers * width * p**2
    return m * per_prompt + m**2 * t * (2 * b + 2 * h + 4 * config.num_decoder_layers * width * (p + t / 2))
