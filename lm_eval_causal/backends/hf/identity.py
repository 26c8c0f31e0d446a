"""Which model this is: its description, its special tokens, and a hash of its weights."""

from collections.abc import Iterator
from typing import Any

import torch
import xxhash
from accelerate.utils import align_module_device

from lm_eval_causal.core.description import ModelDescription, ModelInfo
from lm_eval_causal.core.errors import ModelError
from lm_eval_causal.core.hashing import fingerprint


def model_info(model: Any, tokenizer: Any) -> ModelInfo:
    """What the pipeline needs to know of a loaded model: its description, limits and special tokens."""
    seq2seq = model.config.is_encoder_decoder
    eos = _generation_setting(model, "eos_token_id")
    length = stated_length(model, tokenizer)
    unlimited = has_relative_positions(model)
    description = ModelDescription(
        name=model.name_or_path or model.config.model_type,
        kind="encoder-decoder" if seq2seq else "decoder-only",
        dtype=str(model.dtype).removeprefix("torch."),
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        vocab_size=model.config.get_text_config(decoder=True).vocab_size,
        context_length=None if unlimited else length,
    )
    return ModelInfo(
        description,
        embedding_size=model.get_input_embeddings().num_embeddings,
        eos_ids=frozenset(eos if isinstance(eos, list) else {eos} - {None}),
        bos_id=getattr(model.config.get_text_config(decoder=True), "bos_token_id", None),
        decoder_start=decoder_start(model) if seq2seq else (),
        decoder_length=getattr(model.config, "max_position_embeddings", None) if seq2seq else None,
        trained_length=length if unlimited else None,
    )


def has_relative_positions(model: Any) -> bool:
    """Whether the model has T5-style relative position buckets, which let it take inputs of any length."""
    return hasattr(model.config, "relative_attention_num_buckets")


def _generation_setting(model: Any, name: str) -> Any:
    sources = (getattr(model, "generation_config", None), model.config, model.config.get_text_config(decoder=True))
    return next((value for source in sources if (value := getattr(source, name, None)) is not None), None)


def decoder_start(model: Any) -> tuple[int, ...]:
    """The tokens that an encoder-decoder model's answer is forced to begin with."""
    start = _generation_setting(model, "decoder_start_token_id")
    start = _generation_setting(model, "bos_token_id") if start is None else start
    if start is None:
        raise ModelError("This encoder-decoder model names no first token. Set decoder_start_token_id in its config.")
    forced = _generation_setting(model, "forced_bos_token_id")
    return (start,) if forced is None else (start, forced)


def stated_length(model: Any, tokenizer: Any) -> int | None:
    """Find the model's context length in its config or tokenizer, as the harness does. None if neither states it."""
    config = model.config.get_text_config()
    for name in ("n_positions", "max_position_embeddings", "n_ctx", "max_seq_len"):
        if (length := getattr(config, name, None)) and length > 0:
            return int(length)
    length = getattr(getattr(tokenizer, "tokenizer", None), "model_max_length", None)
    length = getattr(tokenizer, "model_max_length", length)  # a Processor has it on the tokenizer inside
    return int(length) if length and length < 1e9 else None


def _fetched(model: Any, name: str) -> torch.Tensor:
    """Load the weight called `name` that accelerate has offloaded to the CPU or disk."""
    owner, _, attribute = name.rpartition(".")
    with align_module_device(module := model.get_submodule(owner)):
        if (tensor := getattr(module, attribute)).is_meta:
            raise ModelError(f"The weight {name} has no values to hash for a cache. Run without the cache.")
        return tensor


def _ordinary_tensors(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    """Yield `tensor` itself or, for a wrapper such as a quantised or sharded weight, the plain tensors inside it."""
    if not hasattr(tensor, "__tensor_flatten__"):
        yield tensor
        return
    for name in tensor.__tensor_flatten__()[0]:
        if isinstance(inner := getattr(tensor, name), torch.Tensor):
            yield from _ordinary_tensors(inner)


def weights_fingerprint(model: Any) -> str:
    """Hash all weights and the config, so that cached results are never reused for another model of the same name."""
    digest = xxhash.xxh3_128()
    for name, tensor in model.state_dict().items():
        if not isinstance(tensor, torch.Tensor):
            continue
        tensor = _fetched(model, name) if tensor.is_meta else tensor
        digest.update(f"{name}{tensor.dtype}{tensor.shape}".encode())
        for part in _ordinary_tensors(tensor):
            digest.update(part.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    config = {
        key: value
        for key, value in model.config.to_dict().items()
        if key not in ("_name_or_path", "transformers_version")
    }
    # Hash each LoRA adapter's scaling factor too, since it is not in the state dict.
    scales = [module.scaling for module in model.modules() if isinstance(vars(module).get("scaling"), dict)]
    # The state dict also holds adapters that are switched off, so hash which ones are in use, unless all are.
    in_use: list[list[str]] = [
        [] if module.disable_adapters else module.active_adapters
        for module in model.modules()
        if "_disable_adapters" in vars(module)
    ]
    is_all_in_use = all(len(names) == 1 for names in in_use) and len(getattr(model, "peft_config", ())) <= 1
    return fingerprint(digest.hexdigest(), repr(sorted(config.items())), scales, *([] if is_all_in_use else [in_use]))
