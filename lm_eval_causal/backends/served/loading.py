"""From a server's address to a back end and its tokenizer. No weights are loaded."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from transformers import AutoTokenizer
from transformers.utils import cached_file

from lm_eval_causal.backends.served.backend import ServedBackend
from lm_eval_causal.backends.served.calls import Engine
from lm_eval_causal.backends.served.http import Connection
from lm_eval_causal.backends.served.remote import RemoteEngine
from lm_eval_causal.backends.served.trial import require_same_tokenizer
from lm_eval_causal.core.description import ModelDescription, ModelInfo
from lm_eval_causal.core.errors import ModelError
from lm_eval_causal.core.options import require_count
from lm_eval_causal.prompts.vocabulary import Vocabulary
from lm_eval_causal.store.files import read_json

log = logging.getLogger(__name__)


class Served(NamedTuple):
    backend: ServedBackend
    tokenizer: Any


def connect(base_url: str | Sequence[str] | None, model: str | None, connection: Connection, **options: Any) -> Served:
    """`options` are those of `attach`."""
    return attach(RemoteEngine(base_url, model, connection), **options)


def attach(
    engine: Engine,
    tokenizer: Any = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    add_bos_token: bool | None = None,
    max_length: int | None = None,
) -> Served:
    """`tokenizer` is a name, a folder or a loaded one, and `revision` is its own. By default both are the engine's."""
    card, limit = engine.cards[0], min(card.context_length for card in engine.cards)
    if max_length is not None:
        require_count("max_length", max_length)
    options = {"revision": revision or (None if tokenizer else card.revision), "trust_remote_code": trust_remote_code}
    if tokenizer is None or isinstance(tokenizer, str | Path):
        bos = {} if add_bos_token is None else {"add_bos_token": add_bos_token}
        tokenizer = _load_tokenizer(str(tokenizer or card.tokenizer), options | bos)
    vocabulary = Vocabulary(tokenizer)
    if isinstance(engine, RemoteEngine):
        for replica in range(len(engine.cards)):
            require_same_tokenizer(engine, replica, vocabulary)
    config, generation = _model_files(vocabulary.tokenizer.name_or_path, options)
    size = config.get("vocab_size") or len(vocabulary.tokenizer)
    eos: Any = generation.get("eos_token_id", config.get("eos_token_id"))
    description = ModelDescription(
        name=card.name,
        revision=card.revision,
        base_model=card.base_model,
        dtype=card.dtype,
        vocab_size=size,
        context_length=min(limit, max_length or limit),
        engine=card.engine,
    )
    eos_ids = frozenset(eos if isinstance(eos, list) else {eos} - {None})
    info = ModelInfo(description, size, eos_ids, config.get("bos_token_id"))
    log.info("Using %s on %s, with a context of %d tokens.", card.name, card.engine, description.context_length)
    return Served(ServedBackend(engine, info, vocabulary), tokenizer)


def _load_tokenizer(name: str, options: dict[str, Any]) -> Any:
    try:
        return AutoTokenizer.from_pretrained(name, **options)
    except Exception as error:  # the hub and the tokenizers' formats each raise their own kinds
        raise ModelError(
            f"Cannot load the tokenizer {name!r} on this machine: {(str(error).strip() or repr(error)).splitlines()[0]}"
            "\nName the served model's tokenizer with tokenizer=NAME or --tokenizer."
        ) from error


def _model_files(name: str, options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The model's configuration and its generation settings, which a folder with a tokenizer alone lacks."""
    lenient = {"_raise_exceptions_for_missing_entries": False, "_raise_exceptions_for_connection_errors": False}
    config_file, generation_file = (
        name and cached_file(name, file, revision=options["revision"], **lenient)
        for file in ("config.json", "generation_config.json")
    )
    # Read as plain values, so that a model that is newer than this transformers can be served too.
    config: dict[str, Any] = read_json(Path(config_file)) if config_file else {}
    if config.get("is_encoder_decoder"):
        raise ModelError(f"{name} is an encoder-decoder model, which servers do not score. Use hf-causal.")
    return config | (config.get("text_config") or {}), read_json(Path(generation_file)) if generation_file else {}
