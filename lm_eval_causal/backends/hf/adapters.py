"""PEFT adapters: their base model, their own tokenizer, and any tokens that they add."""

from pathlib import Path
from typing import Any

from lm_eval_causal.backends.model_files import find_model_file
from lm_eval_causal.core.errors import ModelError
from lm_eval_causal.store.files import read_json


def adapter_base(name: str | Path, revision: str | None = None) -> str | None:
    """Return the name of a PEFT adapter's base model, or None if `name` is not an adapter."""
    path = find_model_file(str(name), "adapter_config.json", revision)
    return read_json(path)["base_model_name_or_path"] if path else None


def has_tokenizer(adapter: str | Path, revision: str | None = None) -> bool:
    """Whether an adapter comes with a tokenizer of its own."""
    return find_model_file(str(adapter), "tokenizer_config.json", revision) is not None


def apply_own_template(tokenizer: Any, adapter: str | Path, revision: str | None = None) -> None:
    """Give `tokenizer` the adapter's chat template, if the adapter has a template but no tokenizer of its own."""
    if not has_tokenizer(adapter, revision) and (
        path := find_model_file(str(adapter), "chat_template.jinja", revision)
    ):
        tokenizer.chat_template = path.read_text(encoding="utf-8")


def fit_embeddings(model: Any, tokenizer: Any, adapter: str | Path, revision: str | None = None) -> None:
    """Resize the base model's embeddings to the vocabulary size that the adapter was trained with."""
    from peft import load_peft_weights

    size = model.get_input_embeddings().num_embeddings
    layers = (model.get_input_embeddings(), model.get_output_embeddings())
    names = [f"{name}." for name, module in model.named_modules() if module in layers]
    weights = load_peft_weights(str(adapter), device="cpu", revision=revision)
    saved = [
        len(weight) for key, weight in weights.items() if "lora_" not in key and any(name in key for name in names)
    ]
    if not saved and len(tokenizer) > size:
        raise ModelError(
            f"The tokenizer of {adapter} has {len(tokenizer):,} tokens, and neither it nor its base model has "
            f"embeddings for more than {size:,}. Save the adapter with its embedding layers."
        )
    if saved and saved[0] != size:
        model.resize_token_embeddings(saved[0], mean_resizing=False)
