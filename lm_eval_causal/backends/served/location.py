"""A server's address, and the key or password that may be sent to it."""

import ipaddress
import os
import re
from collections.abc import Sequence

import aiohttp
from yarl import URL

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.secrets import KEY_VARIABLE, MASK, api_key, without_secrets

UNENCRYPTED_KEY_VARIABLE = "LM_EVAL_CAUSAL_ALLOW_UNENCRYPTED_KEY"
# API routes to strip from a server's URL, since the harness's API models take a `base_url` that ends in one.
_ROUTE = re.compile(r"/(v1/chat/completions|v1/completions|generate|v1)$")
_LONGEST_QUOTE = 300  # characters


def split_addresses(base_url: str | Sequence[str] | None) -> list[str]:
    """Split `base_url` into replica URLs at spaces or semicolons, as the harness splits model arguments at commas."""
    text = " ".join(base_url) if isinstance(base_url, list | tuple) else str(base_url or "")
    return [address for address in re.split(r"\s+|[;,](?=\s*\w+://)", text) if address]


def printable_address(address: str) -> str:
    """The address without its credentials and its query, even where it is mistyped."""
    scheme, separator, _ = address.rpartition("@")[0].partition("://")
    opening = scheme + separator if separator else ""
    return opening + address.rpartition("@")[2].partition("?")[0]


class Location:
    """One server. `root` is its address without any secret, and `headers` holds the credentials."""

    def __init__(self, address: str) -> None:
        url = _parse(address)
        self.root = _ROUTE.sub("", str(url.with_user(None).with_fragment(None)).rstrip("/"))
        authorization = self._authorization(url)
        self.headers = {}
        if authorization:
            self._require_safe_channel(url)
            self.headers["Authorization"] = authorization
        # Without a password, the user name is the secret, as in http://TOKEN@host.
        in_address = (url.password, url.raw_password) if url.password else (url.user, url.raw_user)
        self._secrets = [secret for secret in (authorization, api_key(), *in_address) if secret]

    def quote(self, text: str) -> str:
        """Shorten a server's text for an error message, and mask any credentials that it repeats."""
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        beginning = " ".join(text.split())[: 2 * _LONGEST_QUOTE]
        return without_secrets(beginning)[:_LONGEST_QUOTE]

    def _authorization(self, url: URL) -> str | None:
        """The Authorization header: from the address's user and password, or from the key in the environment."""
        key = api_key()
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{KEY_VARIABLE} holds characters that no key has. Set it to the key alone.")
        if not (url.user or url.password):
            return f"Bearer {key}" if key else None
        if key:
            raise InputError(
                f"The address of {self.root} has a user or a password, and {KEY_VARIABLE} is set too. Use one of them."
            )
        return aiohttp.encode_basic_auth(url.user or "", url.password or "")

    def _require_safe_channel(self, url: URL) -> None:
        """Refuse to send credentials across a network in the clear, unless the user has allowed it."""
        allowed = os.environ.get(UNENCRYPTED_KEY_VARIABLE, "").lower() in ("1", "true", "yes")
        if url.scheme == "https" or _is_loopback(url.host or "") or allowed:
            return
        raise InputError(
            f"The key or password for {self.root} would cross the network unencrypted, so nothing was sent. Use "
            f"https:// or a tunnel to 127.0.0.1. On a network that you trust, set {UNENCRYPTED_KEY_VARIABLE}=1."
        )


def _parse(address: str) -> URL:
    try:
        url = URL(address)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host or url.query_string or "@" in url.path:
        shown = printable_address(address)
        raise InputError(f"{shown!r} is not a server's address. Write it like http://127.0.0.1:8000.")
    return url


def _is_loopback(host: str) -> bool:
    """Whether a host is loopback, without a DNS lookup: a name could resolve differently when it is used."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
