"""A server's key and the password in its address, which are never stored, logged or printed."""

import os
import re
from typing import Any, Self

KEY_VARIABLE = "LM_EVAL_CAUSAL_API_KEY"
KEY_ARGUMENTS = ("api_key", "auth_token", "header")  # in which the harness's own served models take a key
_PASSWORD = re.compile(r"(://[^\s:/@]*:)(?:(?!://)\S)*@")
_KEY_ARGUMENT = re.compile(rf"('(?:{'|'.join(KEY_ARGUMENTS)})':\s+)(?:'[^']*'|{{[^}}]*}})")  # in a printed dict


def api_key() -> str:
    return os.environ.get(KEY_VARIABLE, "").strip()


def without_secrets(text: str) -> str:
    text = _KEY_ARGUMENT.sub(r"\1***", _PASSWORD.sub(r"\1***@", text))
    return text.replace(api_key(), "***") if api_key() else text


class Address(str):
    """Reads and is stored without its password. Only `whole` has that."""

    whole: str

    def __new__(cls, text: Any) -> Self:
        whole = getattr(text, "whole", None) or (" ".join(text) if isinstance(text, list | tuple) else str(text))
        address = super().__new__(cls, _PASSWORD.sub(r"\1***@", whole))
        address.whole = whole
        return address

    def split_replicas(self) -> list["Address"]:
        """Several addresses stand between spaces or semicolons, since the harness splits its arguments at commas."""
        return [Address(one) for one in re.split(r"\s+|[;,](?=\s*\w+://)", self.whole.strip()) if one]
