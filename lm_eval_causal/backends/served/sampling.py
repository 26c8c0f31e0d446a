"""Generation settings, from transformers' names and defaults to an inference engine's."""

import logging
from typing import Any

from lm_eval_causal.backends.served.calls import Card
from lm_eval_causal.core.decoding import END_TOKENS, Decoding
from lm_eval_causal.core.errors import InputError

log = logging.getLogger(__name__)

# An engine would otherwise fill these in from the model's own generation_config.json.
_GREEDY = {"temperature": 0.0, "top_p": 1.0, "top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0}
_SAMPLING = _GREEDY | {"temperature": 1.0, "top_k": 50}  # as in transformers


def check_settings(decoding: Decoding, card: Card) -> None:
    if refused := sorted(decoding.settings.keys() - card.settings - {END_TOKENS[0]}):
        raise InputError(
            f"{card.engine} cannot honour the generation setting {refused[0]} as transformers does. It takes "
            f"{', '.join(sorted(card.settings))}. Leave that one out, or run the model in process with hf-causal."
        )
    for name in decoding.settings.keys() & card.settings:
        if not isinstance(value := decoding.settings[name], int | float) or value < 0:
            raise InputError(f"The generation setting {name} must be a number of at least 0, not {value!r}.")
    if decoding.samples and not card.takes_seeds:
        message = (
            "%s takes no seed, so another run samples other answers. --enable-deterministic-inference gives it one."
        )
        log.warning(message, card.engine)


def sampling_values(decoding: Decoding) -> dict[str, Any]:
    defaults = _SAMPLING if decoding.samples else _GREEDY
    values = {name: decoding.settings.get(name, default) for name, default in defaults.items()}
    return values | {"top_k": values["top_k"] or -1, "min_tokens": decoding.settings.get("min_new_tokens", 0)}
