"""Masking API keys, access tokens and passwords, so that they are never stored, logged or printed."""

import os
import re
from collections.abc import Mapping
from typing import Any

KEY_VARIABLE = "LM_EVAL_CAUSAL_API_KEY"
MASK = "***"

_SECRET_VARIABLES = (KEY_VARIABLE, "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")
_SHORTEST_KEY = 8  # a shorter key, such as "EMPTY", also occurs in ordinary text

# Argument names that hold secrets: `token` and `hf_token` do, but `think_end_token` and `add_bos_token` do not.
_SECRET_NAME = (
    r"(?:[\w-]*[_-])?(?:(?:api|access|secret|private|account)[_-]?key|secret|password|passwd|credentials?"
    r"|authorization|headers?|cookies?|(?:auth|access|api|bearer|hf|hub|refresh|sas|security|session)[_-]?token)"
    r"|token"
)
_NO_SECRET = r"(?!(?:True|False|None|true|false)\b)"  # token=True means the token that is saved on this machine
# Regexes for secrets in text. In each, group 1 is kept and the rest of the match is masked.
_SECRETS_IN_TEXT = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(://)[^\s:/@]*:(?:(?!://)\S)*(?=@)",  # user:password@host, where the password may hold / and @
        r"(://)[^\s/]+(?=@)",  # TOKEN@host
        r"(base_url['\"]?[=:]\s*['\"]?(?:\w+://)?+)(?:(?!://)[^\s,'\"])+(?=@)",  # a mistyped address
        r"([?&](?:key|sig|[\w-]*signature)=)[^\s&,'\"]+",  # in the query of an address
        rf"((?<![\w-])(?:{_SECRET_NAME})=){_NO_SECRET}(?:{{[^}}]*}}|'[^']*'|\"[^\"]*\"|[^\s&,'\"]+)",  # name=value
        rf"(['\"](?:{_SECRET_NAME})['\"]:\s*+){_NO_SECRET}(?:{{[^}}]*}}|'[^']*'|\"[^\"]*\"|[^\s,}}]+)",  # in a dict
        r"(\b)hf_[a-z0-9]{30,}",  # a Hugging Face token, wherever it stands
    )
]


def api_key() -> str:
    """Return the API key for a served model, or "" if none is set."""
    return os.environ.get(KEY_VARIABLE, "").strip()


def is_secret_name(name: object) -> bool:
    """Whether an argument of this name holds a secret, as `token` and `api_key` do."""
    return re.fullmatch(_SECRET_NAME, str(name), re.IGNORECASE) is not None


def without_secrets(text: str) -> str:
    """Mask the secrets in a message, an address, a printed dict or a string of `name=value` arguments."""
    for pattern in _SECRETS_IN_TEXT:
        text = pattern.sub(rf"\g<1>{MASK}", text)
    for variable in _SECRET_VARIABLES:
        key = os.environ.get(variable, "").strip()
        if len(key) >= _SHORTEST_KEY:
            text = text.replace(key, MASK)
    return text


def masked(value: Any) -> Any:
    """Copy arguments or settings with their secrets masked, at every depth of dicts and lists."""
    if isinstance(value, str):
        return without_secrets(value)
    if isinstance(value, Mapping):
        return {name: MASK if _holds_secret(name, item) else masked(item) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(masked(item) for item in value)
    return value


def _holds_secret(name: object, value: Any) -> bool:
    if value is None or isinstance(value, bool):
        return False
    return is_secret_name(name) or (name == "base_url" and "@" in str(value))
