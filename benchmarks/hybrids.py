"""Multiple choice on current architectures, with random weights, against stock `hf`."""

from typing import Any

import torch
from lm_eval.tasks import TaskManager
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from benchmarks.choices import Work, compare, print_comparisons
from benchmarks.common import SMOL_BASE
from lm_eval_causal.harness.model import CausalHFLM

# Each has about 100M parameters, and the head sizes, kinds of layer and proportions of the smallest released model.
SHAPES: dict[str, dict[str, Any]] = {
    "Qwen3.5": {
        "model_type": "qwen3_5_text",
        "hidden_size": 640,
        "intermediate_size": 2240,
        "num_hidden_layers": 8,
        "num_attention_heads": 5,
        "num_key_value_heads": 1,
        "linear_num_key_heads": 10,
        "linear_num_value_heads": 10,
        "tie_word_embeddings": True,
    },
    "LFM2": {
        "model_type": "lfm2",
        "hidden_size": 640,
        "intermediate_size": 4160,
        "num_hidden_layers": 10,
        "num_attention_heads": 10,
        "num_key_value_heads": 5,
        "full_attn_idxs": [2, 5, 7, 9],
    },
    "gpt-oss": {
        "model_type": "gpt_oss",
        "hidden_size": 384,
        "intermediate_size": 384,
        "num_hidden_layers": 4,
        "num_attention_heads": 8,
        "num_key_value_heads": 1,
        "num_local_experts": 32,
    },
}
WORK = (
    Work("MMLU, five-shot", "mmlu_high_school_biology", 5, 40, (1, 2, 4)),
    Work("ARC-Easy, zero-shot", "arc_easy", 0, 64, (8, 16, 32)),
)


def random_model(name: str) -> CausalHFLM:
    tokenizer = AutoTokenizer.from_pretrained(SMOL_BASE)
    config = AutoConfig.for_model(**SHAPES[name], vocab_size=len(tokenizer))
    torch.manual_seed(0)
    return CausalHFLM(AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval(), tokenizer=tokenizer)


def against_stock_hf() -> None:
    manager = TaskManager()
    rows = []
    for name in SHAPES:
        ours = random_model(name)
        rows += compare(ours, f"{name}, {ours.model.num_parameters() / 1e6:.0f}M", manager, WORK)
    print_comparisons(rows)
