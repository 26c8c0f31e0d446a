"""JSON over HTTP, with retries, from synchronous code."""

import json
import logging
import ssl
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import aiohttp
import tenacity
from anyio.from_thread import start_blocking_portal
from yarl import URL

from lm_eval_causal.backends.served.calls import ServerError
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.options import require_count
from lm_eval_causal.core.secrets import KEY_VARIABLE, Address, api_key, without_secrets

log = logging.getLogger(__name__)

BACK_OFF = tenacity.wait_exponential(multiplier=0.5, max=60) + tenacity.wait_random(0, 0.5)
_BUSY, _BROKEN = (429, 503), (408, 500, 502, 504)
_ROUTES = ("/v1/chat/completions", "/v1/completions", "/generate", "/v1")  # that the harness's own models are given
_NOTICE_SECONDS = 30

Send = Callable[["Location", str, Any], Future[Any]]  # (where, path, the body or None for a GET)


@dataclass(frozen=True)
class Connection:
    """Under the names that the harness's own served models use."""

    num_concurrent: int = 64  # requests in flight, over all replicas
    max_retries: int = 10  # which wait about four minutes in all: time for a restart
    timeout: float = 600  # seconds for one request
    verify_certificate: bool = True
    ca_cert_path: str | None = None

    def __post_init__(self) -> None:
        require_count("num_concurrent", self.num_concurrent)
        require_count("max_retries", self.max_retries, least=0)
        if isinstance(self.timeout, bool) or not isinstance(self.timeout, int | float) or not self.timeout > 0:
            raise InputError(f"timeout must be a number of seconds above 0, not {self.timeout!r}.")


class Location:
    """One server's root, and the header that lets us in."""

    def __init__(self, address: Address) -> None:
        try:
            url = URL(address.whole)
        except ValueError:
            url = URL()
        if url.scheme not in ("http", "https") or not url.host or url.query_string or "@" in url.path:
            shown = address.rpartition("@")[2].partition("?")[0]
            raise InputError(f"{shown!r} is not a server's address. Write it like http://127.0.0.1:8000.")
        if url.password and api_key():
            raise InputError(f"{address} has a password, and {KEY_VARIABLE} is set too. Use one of them.")
        if not (api_key().isascii() and api_key().isprintable()):
            raise InputError(f"{KEY_VARIABLE} holds characters that no key has. Set it to the key alone.")
        root = str(url.with_user(None).with_fragment(None)).rstrip("/")
        self.root = next((root.removesuffix(route) for route in _ROUTES if root.endswith(route)), root)
        credentials = f"Bearer {api_key()}" if api_key() else None
        if url.password:
            credentials = aiohttp.encode_basic_auth(url.user or "", url.password)
        self.headers = {"Authorization": credentials} if credentials else {}
        self._secrets = [secret for secret in (credentials, url.password, url.raw_password) if secret]

    def quote(self, text: str) -> str:
        """A server's own words, which may repeat what it was sent."""
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return " ".join(without_secrets(text).split())[:300]


class Refused(ServerError):
    """The server answered, and trying again would not help."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Down(ServerError):
    """Every retry failed."""


class _Unavailable(Exception):
    def __init__(self, reason: str, wait: float = 0) -> None:
        super().__init__(reason)
        self.wait = wait  # seconds that the server asked for


def _pause(state: Any) -> float:
    return max(BACK_OFF(state), state.outcome.exception().wait)


class Client:
    def __init__(self, connection: Connection) -> None:
        self.connection, self.interruptions = connection, 0
        self._answered: set[str] = set()
        self._last_notice = -_NOTICE_SECONDS * 1.0
        try:
            self._tls = connection.verify_certificate and ssl.create_default_context(cafile=connection.ca_cert_path)
        except OSError as error:
            raise InputError(f"ca_cert_path {connection.ca_cert_path!r} holds no certificate: {error}") from None

    @contextmanager
    def sending(self) -> Iterator[Send]:
        """The event loop has a thread of its own, since a notebook runs one already. Leaving cancels what is open."""
        with start_blocking_portal() as portal, portal.wrap_async_context_manager(self._session()) as session:
            yield partial(portal.start_task_soon, self._request, session)

    def ask(self, location: Location, path: str, body: Any = None) -> Any:
        with self.sending() as send:
            future = send(location, path, body)
            try:
                return future.result()
            finally:
                future.cancel()

    @asynccontextmanager
    async def _session(self) -> AsyncIterator[aiohttp.ClientSession]:
        # Both servers close a connection that was idle for 5 seconds, and a request on it would fail.
        connector = aiohttp.TCPConnector(limit=0, ssl=self._tls, keepalive_timeout=2)
        timeout = aiohttp.ClientTimeout(total=self.connection.timeout, sock_connect=20)
        async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
            yield session

    async def _request(self, session: aiohttp.ClientSession, location: Location, path: str, body: Any) -> Any:
        def gives_up(state: Any) -> bool:
            """Soon, where nothing ever answered: that address is probably mistyped."""
            most = self.connection.max_retries
            return state.attempt_number > (most if location.root in self._answered else min(most, 2))

        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(_Unavailable),
            wait=_pause,
            stop=gives_up,
            before_sleep=partial(self._notice, location),
            reraise=True,
        )
        try:
            return await retrying(self._attempt, session, location, path, body)
        except _Unavailable as reason:
            raise Down(
                f"The server at {location.root} is not available ({reason}). Check that it runs at that address, or "
                "if it is overloaded, lower num_concurrent or raise timeout. Then run the same command: `score`, "
                "`sweep` and `lm_eval --use_cache` go on from where they stopped."
            ) from None

    async def _attempt(self, session: aiohttp.ClientSession, location: Location, path: str, body: Any) -> Any:
        method, url = "GET" if body is None else "POST", location.root + path
        try:
            async with session.request(method, url, json=body, headers=location.headers, allow_redirects=False) as got:
                status, text = got.status, await got.text(errors="replace")
        except aiohttp.ClientSSLError as error:
            raise ServerError(f"No secure connection to {location.root}: {error}. Give ca_cert_path.") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            self.interruptions += 1
            late = f"no reply in {self.connection.timeout:g} seconds" * isinstance(error, TimeoutError)
            raise _Unavailable(location.quote(str(error)) or late or type(error).__name__) from None
        self._answered.add(location.root)
        if status == 200:
            with suppress(ValueError):
                return json.loads(text)
        said = f"HTTP {status}: {location.quote(text)}"
        if status in _BUSY + _BROKEN:
            self.interruptions += status in _BROKEN
            wait = got.headers.get("Retry-After", "")
            raise _Unavailable(said, min(int(wait), 120) if wait.isdecimal() else 0)
        remedy = f" Set {KEY_VARIABLE} to its key." * (status == 401) + " That is not JSON." * (status == 200)
        raise Refused(f"The server at {location.root} answered {path} with {said}.{remedy}", status)

    def _notice(self, location: Location, state: Any) -> None:
        if location.root in self._answered and time.monotonic() - self._last_notice > _NOTICE_SECONDS:
            self._last_notice = time.monotonic()
            log.warning("Waiting for the server at %s (%s).", location.root, state.outcome.exception())
