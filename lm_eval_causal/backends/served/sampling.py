"""Translates generation settings from transformers' names and defaults to those of SGLang and vLLM."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any

from lm_eval_causal.backends.model_files import read_model_json
from lm_eval_causal.backends.served.calls import ModelCard
from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.core.description import ModelInfo
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.hf_decoding import HFDecoding

log = logging.getLogger(__name__)

# Send every sampling setting, since an engine fills in missing ones from generation_config.json or its own flags.
GREEDY: Mapping[str, Any] = {
    "temperature": 0.0,
    "top_p": 1.0,
    "top_k": -1,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "ignore_eos": False,
    "n": 1,
}
_SAMPLING = {**GREEDY, "temperature": 1.0, "top_k": 50}  # the defaults of transformers


def check_served_settings(decoding: Decoding, card: ModelCard) -> None:
    """Raise `InputError` for a generation setting that the engine would ignore, or apply unlike transformers."""
    refused = sorted(decoding.settings.keys() - card.settings - {"eos_token_id"})
    if refused:
        raise InputError(
            f"{card.engine} cannot honour the generation setting {refused[0]} as transformers does. It takes "
            f"{', '.join(sorted(card.settings))}. Leave that one out, or run the model in process with hf-causal."
        )
    for name in decoding.settings.keys() & card.settings:
        value = decoding.settings[name]
        if not isinstance(value, int | float) or value < 0:
            raise InputError(f"The generation setting {name} must be a number of at least 0, not {value!r}.")
    if decoding.samples and not card.takes_seeds:
        log.warning(
            "%s takes no seed, so another run samples other answers. --enable-deterministic-inference gives it one.",
            card.engine,
        )


def served_hf_decoding(
    own: Decoding, gen_kwargs: Mapping[str, Any], card: ModelCard, info: ModelInfo, tokenizer_name: str
) -> HFDecoding:
    """Merge `gen_kwargs` with a served model's generation_config.json, as the harness's `hf` model would. Defaults that
    cannot be read, or that the engine does not support, are ignored.
    """
    # Older models keep their generation defaults in config.json.
    files = product([card.base_model or card.source, tokenizer_name], ["generation_config.json", "config.json"])
    configs = (read_model_json(name, filename, info.description.revision) for name, filename in files)
    config = next((one for one in configs if one is not None), None)
    # Use all the model's EOS ids, since an engine stops at each of them, whichever config file lists it.
    decoding = HFDecoding.combine(own, gen_kwargs, {**(config or {}), "eos_token_id": sorted(info.eos_ids)})
    if config is None:
        return replace(decoding, ignored=("generation_config",))
    return decoding.limited_to(card.settings)


def sampling_values(decoding: Decoding) -> dict[str, Any]:
    """The value of every sampling setting, under vLLM's names."""
    defaults = _SAMPLING if decoding.samples else GREEDY
    values = {name: decoding.settings.get(name, default) for name, default in defaults.items()}
    if values["top_k"] == 0:  # how transformers says "no limit"
        values["top_k"] = -1
    values["min_tokens"] = decoding.settings.get("min_new_tokens", 0)
    return values


def is_plain_greedy(sampling: Mapping[str, Any]) -> bool:
    """Whether these `sampling_values` make an engine write the likeliest token at every step."""
    return sampling == {**GREEDY, "min_tokens": 0}
