"""Normalises config values in harness results files, so that runs from different releases can be compared."""

import json
import re
from collections.abc import Mapping
from typing import Any

from lm_eval_causal.core.secrets import MASK, is_secret_name, without_secrets

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+(?=>)")  # in the repr of a function
_LOGIN_IN_URL = re.compile(rf"(?<=://){re.escape(MASK)}@")
_QUERY_IN_URL = re.compile(r"(\w+://[^\s?\"']*)\?[^\s\"']*")
_KEY_OR_TOKEN = re.compile(r"(?:.*[_-])?(?:key|token|auth)", re.IGNORECASE)
_TOKEN_OF_THE_VOCABULARY = re.compile(r"(?:.*_)?(?:bos|eos|eot|pad|unk|sep|stop|prefix|start|end|special)_token")


def normalized_json(value: Any) -> Any:
    """Drop nulls at every depth and write 1.0 as 1, as releases of `datasets` and the harness log both differently."""
    if isinstance(value, dict):
        return {name: normalized_json(item) for name, item in value.items() if item is not None}
    if isinstance(value, list):
        return [normalized_json(item) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def may_be_secret(name: str) -> bool:
    """Whether a model argument's name suggests a credential. Names vary by model type, so this errs towards True."""
    return is_secret_name(name) or bool(_KEY_OR_TOKEN.fullmatch(name) and not _TOKEN_OF_THE_VOCABULARY.fullmatch(name))


def setting_text(value: Any) -> str:
    """Convert a setting to canonical text for comparing runs, without credentials or memory addresses."""
    value = _without_credentials(normalized_json(value))
    text = json.dumps(value, sort_keys=True, ensure_ascii=False) if isinstance(value, dict | list) else str(value)
    text = _LOGIN_IN_URL.sub("", without_secrets(_ADDRESS.sub("", text)))
    return _QUERY_IN_URL.sub(r"\1", text)


def _without_credentials(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _without_credentials(item) for name, item in value.items() if not may_be_secret(name)}
    return [_without_credentials(item) for item in value] if isinstance(value, list) else value
