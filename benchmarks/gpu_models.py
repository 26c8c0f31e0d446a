"""The models of the GPU check, with random weights that are made on the device."""

from dataclasses import dataclass
from typing import Any

import torch
from tokenizers import Tokenizer, models
from transformers import (
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    PreTrainedTokenizerFast,
    Qwen2Config,
    Qwen3_5TextConfig,
    T5Config,
)


@dataclass(frozen=True)
class Sizes:
    """Of the three models and of the work. Lengths are in tokens."""

    name: str
    decoder: dict[str, int]
    dtype: torch.dtype  # of the decoder. The others are in float32, where the check is strict
    hybrid: dict[str, int]
    t5: dict[str, int]
    prompt: int
    answer: int
    questions: int
    matrix: int  # the side of the product that measures the device's rate


def _decoder(vocabulary: int, width: int, inner: int, layers: int, heads: int, key_heads: int) -> dict[str, int]:
    shape = {"vocab_size": vocabulary, "hidden_size": width, "intermediate_size": inner, "num_hidden_layers": layers}
    return shape | {"num_attention_heads": heads, "num_key_value_heads": key_heads}


def _delta_net(heads: int, size: int) -> dict[str, int]:
    counts = {"linear_num_key_heads": heads, "linear_num_value_heads": heads}
    return counts | {"linear_key_head_dim": size, "linear_value_head_dim": size, "head_dim": 2 * size}


FULL = Sizes(
    name="Qwen2.5-7B's shape",
    decoder=_decoder(vocabulary=152_064, width=3584, inner=18_944, layers=28, heads=28, key_heads=4),
    dtype=torch.bfloat16,
    hybrid=_decoder(vocabulary=248_320, width=1024, inner=3584, layers=24, heads=8, key_heads=2) | _delta_net(16, 128),
    t5={"vocab_size": 32_128, "d_model": 512, "d_ff": 2048, "d_kv": 64, "num_layers": 6, "num_heads": 8},
    prompt=1024,
    answer=64,
    questions=200,
    matrix=8192,
)
TOY = Sizes(
    name="A toy Qwen2",
    decoder=_decoder(vocabulary=500, width=64, inner=128, layers=3, heads=4, key_heads=2),
    dtype=torch.float32,
    hybrid=_decoder(vocabulary=500, width=64, inner=128, layers=4, heads=2, key_heads=1) | _delta_net(2, 16),
    t5={"vocab_size": 500, "d_model": 32, "d_ff": 64, "d_kv": 8, "num_layers": 2, "num_heads": 4},
    prompt=64,
    answer=8,
    questions=10,
    matrix=512,
)


def build_decoder(sizes: Sizes, device: str) -> Any:
    config = Qwen2Config(**sizes.decoder, max_position_embeddings=32_768, bos_token_id=0, eos_token_id=1)
    torch.manual_seed(0)
    with torch.device(device):
        return AutoModelForCausalLM.from_config(config, dtype=sizes.dtype).eval()


def build_hybrid(sizes: Sizes, device: str) -> Any:
    """Three of every four layers are recurrent, as in Qwen3.5."""
    config = Qwen3_5TextConfig(**sizes.hybrid, bos_token_id=0, eos_token_id=1)
    torch.manual_seed(0)
    with torch.device(device):
        return AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()


def build_t5(sizes: Sizes, device: str) -> Any:
    config = T5Config(**sizes.t5, decoder_start_token_id=0, eos_token_id=1)
    torch.manual_seed(0)
    with torch.device(device):
        return AutoModelForSeq2SeqLM.from_config(config, dtype=torch.float32).eval()


def make_tokenizer(size: int) -> PreTrainedTokenizerFast:
    """A word for each id."""
    words = ["<pad>", "</s>", *(f"w{number}" for number in range(2, size))]
    backend = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, unk_token="w2"))
    return PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>", eos_token="</s>")
