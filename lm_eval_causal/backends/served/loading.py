"""Connects to a served model, and builds its back end and tokenizer. No weights are loaded."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from transformers import AutoTokenizer

from lm_eval_causal.backends.hf.adapters import apply_own_template, has_tokenizer
from lm_eval_causal.backends.model_files import find_model_file, read_model_json
from lm_eval_causal.backends.served.backend import ServedBackend
from lm_eval_causal.backends.served.calls import InferenceEngine, ModelCard
from lm_eval_causal.backends.served.http import Connection
from lm_eval_causal.backends.served.remote import RemoteEngine
from lm_eval_causal.backends.served.trial import require_same_tokenizer
from lm_eval_causal.core.checks import require_count
from lm_eval_causal.core.description import ModelDescription, ModelInfo
from lm_eval_causal.core.errors import ModelError
from lm_eval_causal.prompts.vocabulary import Vocabulary

log = logging.getLogger(__name__)


class Served(NamedTuple):
    """A served model: its back end, and the tokenizer that encodes its prompts here."""

    backend: ServedBackend
    tokenizer: Any


def connect(base_url: str | Sequence[str] | None, model: str | None, connection: Connection, **options: Any) -> Served:
    """Connect to an SGLang or vLLM server, and build its back end and tokenizer. `options` are passed to `attach`."""
    return attach(RemoteEngine(base_url, model, connection), **options)


def attach(
    engine: InferenceEngine,
    tokenizer: Any = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    add_bos_token: bool | None = None,
    max_length: int | None = None,
) -> Served:
    """Load the tokenizer of an inference engine's model, validate the engine, and wrap it as a back end.

    Args:
        engine: What runs the model.
        tokenizer: A name, a folder or a loaded tokenizer. By default the model's own, or its adapter's.
        revision: The tokenizer's revision. It is recorded as the model's too, unless the engine names that.
        trust_remote_code: Whether the tokenizer may run its repository's code.
        add_bos_token: Overrides the tokenizer's setting of that name.
        max_length: A context length below the engine's.
    """
    card = engine.cards[0]
    context_length = min(card.context_length for card in engine.cards)
    if max_length is not None:
        require_count("max_length", max_length)
        context_length = min(context_length, max_length)

    options: dict[str, Any] = {"trust_remote_code": trust_remote_code}
    if add_bos_token is not None:
        options["add_bos_token"] = add_bos_token
    if tokenizer is None:
        files_name = card.tokenizer
        files_revision = revision or card.revision
        tokenizer = _own_tokenizer(card, files_revision, options)
    else:
        if isinstance(tokenizer, str | Path):
            tokenizer = _load_tokenizer(str(tokenizer), revision, options)
        files_name = Vocabulary(tokenizer).tokenizer.name_or_path
        files_revision = revision
    vocabulary = Vocabulary(tokenizer)
    if isinstance(engine, RemoteEngine):
        for replica in range(len(engine.cards)):
            require_same_tokenizer(engine, replica, vocabulary)

    config = _model_config(files_name, files_revision)
    vocabulary_size = config.get("vocab_size") or len(vocabulary.tokenizer)
    description = ModelDescription(
        name=card.name,
        revision=card.revision or revision,
        base_model=card.base_model,
        dtype=card.dtype,
        vocab_size=vocabulary_size,
        context_length=context_length,
        engine=card.engine,
    )
    generation_config = read_model_json(files_name, "generation_config.json", files_revision) or {}
    eos: Any = (config | generation_config).get("eos_token_id")
    eos_ids = frozenset(eos if isinstance(eos, list) else {eos} - {None})
    info = ModelInfo(description, vocabulary_size, eos_ids, config.get("bos_token_id"))
    log.info("Using %s on %s, with a context of %d tokens.", card.name, card.engine, context_length)
    return Served(ServedBackend(engine, info, vocabulary), tokenizer)


def _own_tokenizer(card: ModelCard, revision: str | None, options: dict[str, Any]) -> Any:
    """The model's tokenizer. An adapter may bring its own, or only a chat template."""
    if card.base_model is None:
        return _load_tokenizer(card.tokenizer, revision, options)
    if has_tokenizer(card.source):
        return _load_tokenizer(card.source, None, options)
    if not any(find_model_file(card.source, name) for name in ("chat_template.jinja", "adapter_config.json")):
        raise ModelError(
            f"The files of the adapter {card.name} ({card.source}) cannot be read on this machine, and it may have a "
            "chat template of its own. Name its tokenizer with tokenizer=NAME or --tokenizer: a copy of the "
            f"adapter's, or {card.tokenizer} if it has none."
        )
    tokenizer = _load_tokenizer(card.tokenizer, revision, options)
    apply_own_template(tokenizer, card.source)
    return tokenizer


def _load_tokenizer(name: str, revision: str | None, options: dict[str, Any]) -> Any:
    try:
        return AutoTokenizer.from_pretrained(name, revision=revision, **options)
    except Exception as error:  # the hub and the tokenizers' formats each raise their own kinds
        reason = (str(error).strip() or repr(error)).splitlines()[0]
        raise ModelError(
            f"Cannot load the tokenizer {name!r} on this machine: {reason}\n"
            "Name the served model's tokenizer with tokenizer=NAME or --tokenizer."
        ) from error


def _model_config(name: str, revision: str | None) -> dict[str, Any]:
    """The configuration of the model's text part. Empty for a folder that holds a tokenizer alone."""
    config = read_model_json(name, "config.json", revision) or {}
    if config.get("is_encoder_decoder"):
        raise ModelError(f"{name} is an encoder-decoder model, which servers do not score. Use hf-causal.")
    return config | (config.get("text_config") or {})
