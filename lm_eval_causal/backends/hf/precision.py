"""Half precision: finding autocast where a trainer has hidden it, and seeing how much rounding changes the values."""

import logging
from typing import Any

import torch

from lm_eval_causal.backends.hf.head import Head
from lm_eval_causal.backends.hf.identity import decoder_start
from lm_eval_causal.backends.hf.plain import PlainPath
from lm_eval_causal.prompts.vocabulary import Vocabulary

log = logging.getLogger(__name__)

_PROMPT = "The ferry left the harbour at seven, an hour late, with forty crates of lemons and a piano on deck."
_ANSWER = " Nobody on the island had ordered a piano, so the captain asked the schoolteacher what he should do with it."
_MATTERS = 0.06  # nats a token: over SmolLM2 in bfloat16, which is sound, and under Pythia in float16


def hidden_autocast(head: Head) -> torch.dtype | None:
    """The dtype of the autocast that accelerate wraps around a model's own `forward`, as under Trainer(bf16=True)."""
    if "forward" not in vars(head.model):
        return None
    kind, seen = head.device.type, []

    def look(*_: Any) -> None:
        seen.append(torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None)

    with head.module.register_forward_pre_hook(look):
        head.one_token_logits()
    return next(iter(seen), None)


def coarsest_dtype(head: Head) -> torch.dtype:
    kind = head.device.type
    cast = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    return torch.get_autocast_dtype(kind) if cast else head.model.dtype


def warn_if_rounding_matters(plain: PlainPath, tokenizer: Any) -> None:
    """Scores a sentence twice, with the embeddings one rounding step apart. A copy in float32 might not fit."""
    if (dtype := coarsest_dtype(plain.head)).itemsize >= 4:
        return
    embeddings, vocabulary = plain.model.get_input_embeddings(), Vocabulary(tokenizer)
    prompt, answer = (tuple(vocabulary.encode(text, wrapped=text is _PROMPT)[:24]) for text in (_PROMPT, _ANSWER))
    if not answer or max(prompt + answer) >= embeddings.num_embeddings:
        return
    start = decoder_start(plain.model) if plain.model.config.is_encoder_decoder else ()
    (usual,) = plain.states(prompt, start, [[answer]])
    with embeddings.register_forward_hook(lambda _, __, output: output * (1 + torch.finfo(dtype).eps)):
        (nudged,) = plain.states(prompt, start, [[answer]])
    first, second = plain.head.logprobs(torch.cat([usual, nudged]), torch.tensor(answer * 2)).chunk(2)
    if (change := float((first - second).abs().mean())) > _MATTERS:
        message = "In %s, rounding alone moves this model's values by %.2f nats a token. Use dtype float32."
        log.warning(message, str(dtype).removeprefix("torch."), change)
