"""JSON over HTTP, with retries, from synchronous code."""

import json
import logging
import math
import ssl
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Any, NamedTuple

import aiohttp
import tenacity
from anyio.from_thread import start_blocking_portal

from lm_eval_causal.backends.served.calls import ServerError
from lm_eval_causal.backends.served.location import Location
from lm_eval_causal.core.checks import is_nested_deeper, require_count
from lm_eval_causal.core.errors import MAX_JSON_DEPTH, InputError
from lm_eval_causal.core.secrets import KEY_VARIABLE

log = logging.getLogger(__name__)

BACK_OFF = tenacity.wait_exponential(multiplier=0.5, max=60) + tenacity.wait_random(0, 0.5)
_RETRIED_STATUSES = (408, 429, 500, 502, 503, 504)
_RETRIES_BEFORE_FIRST_ANSWER = 2  # an address that has never answered is probably mistyped
_LONGEST_RETRY_AFTER = 120  # seconds
_NOTICE_SECONDS = 30  # between two warnings about one outage

# The limit on a reply's size after decompression. A real reply needs about 200 bytes a token.
_REPLY_BYTES = 4 * 2**20
_REPLY_BYTES_PER_TOKEN = 1024
_CHUNK_BYTES = 2**16
_CHECK_SERVER = "Check the address, and the server's log."


class HttpRequest(NamedTuple):
    """One HTTP request: a POST of `body`, or a GET where that is None."""

    location: Location
    path: str
    body: Any = None
    tokens: int = 0  # its length in tokens, which decides how large its reply may be

    def answered(self, reply: str) -> str:
        """Write an error's first sentence: the server answered this request with `reply`."""
        return f"The server at {self.location.root} answered {self.path} with {reply}."


@dataclass(frozen=True)
class Connection:
    """HTTP settings (concurrency, retries, timeout, TLS), named as in the harness's own API models."""

    num_concurrent: int = 64  # requests in flight, over all replicas
    max_retries: int = 10  # about four minutes of waiting in all, enough for a server restart
    timeout: float = 600  # seconds for one request
    verify_certificate: bool = True
    ca_cert_path: str | None = None

    def __post_init__(self) -> None:
        require_count("num_concurrent", self.num_concurrent)
        require_count("max_retries", self.max_retries, least=0)
        if isinstance(self.timeout, bool) or not isinstance(self.timeout, int | float) or not self.timeout > 0:
            raise InputError(f"timeout must be a number of seconds above 0, not {self.timeout!r}.")


class Refused(ServerError):
    """The server answered with this HTTP `status`, and trying again would not help."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Down(ServerError):
    """The server stayed unavailable through every retry."""


class _Unavailable(Exception):
    """One attempt failed, and another may succeed. `retry_after` is how many seconds the server asked us to wait."""

    def __init__(self, reason: str, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class Client:
    """Sends requests, and tries each again while its server is unavailable. `outages` counts the failed attempts."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.outages = 0
        self._answered_roots: set[str] = set()
        self._last_notice = -math.inf
        self._tls = _tls_context(connection)

    @contextmanager
    def sending(self) -> Iterator[Callable[[HttpRequest], Future[Any]]]:
        """Yield a function that starts a request, and returns the future of its JSON reply.

        The event loop has a thread of its own, since a notebook runs one already. Leaving cancels what is still open.
        """
        with start_blocking_portal() as portal, portal.wrap_async_context_manager(self._session()) as session:
            yield partial(portal.start_task_soon, self._send_with_retries, session)

    def ask(self, location: Location, path: str, body: Any = None) -> Any:
        """Send one request, and wait for its JSON reply."""
        with self.sending() as send:
            future = send(HttpRequest(location, path, body))
            try:
                return future.result()
            finally:
                future.cancel()

    @asynccontextmanager
    async def _session(self) -> AsyncIterator[aiohttp.ClientSession]:
        # Drop idle connections early: SGLang and vLLM close them after 5 seconds, and reusing a closed one would fail.
        connector = aiohttp.TCPConnector(limit=0, ssl=self._tls, keepalive_timeout=2)
        timeout = aiohttp.ClientTimeout(total=self.connection.timeout, sock_connect=20)
        async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
            yield session

    async def _send_with_retries(self, session: aiohttp.ClientSession, request: HttpRequest) -> Any:
        root = request.location.root
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(_Unavailable),
            wait=_seconds_to_wait,
            stop=partial(self._gives_up, root),
            before_sleep=partial(self._warn_of_outage, root),
            reraise=True,
        )
        try:
            return await retrying(self._attempt, session, request)
        except _Unavailable as reason:
            raise Down(
                f"The server at {root} is not available ({reason}). Check that it runs at that address, or "
                "if it is overloaded, lower num_concurrent or raise timeout. Then run the same command: `score`, "
                "`sweep` and `lm_eval --use_cache` go on from where they stopped."
            ) from None

    async def _attempt(self, session: aiohttp.ClientSession, request: HttpRequest) -> Any:
        """Send the request once, and return its JSON reply."""
        location = request.location
        method = "GET" if request.body is None else "POST"
        try:
            async with session.request(
                method, location.root + request.path, json=request.body, headers=location.headers, allow_redirects=False
            ) as response:
                text = await _read_text(request, response)
        except aiohttp.ClientSSLError as error:
            raise ServerError(f"No secure connection to {location.root}: {error}. Give ca_cert_path.") from None
        except (TimeoutError, aiohttp.ClientError) as error:
            self.outages += 1
            is_late = isinstance(error, TimeoutError)
            reason = f"no reply in {self.connection.timeout:g} seconds" if is_late else type(error).__name__
            raise _Unavailable(location.quote(str(error)) or reason) from None

        self._answered_roots.add(location.root)
        if response.status == HTTPStatus.OK:
            return _parse_json(request, text)
        if response.status in _RETRIED_STATUSES:
            self.outages += 1  # a proxy answers like this while the server behind it restarts
            raise _Unavailable(f"HTTP {response.status}: {location.quote(text)}", _retry_after(response))
        remedy = f" Set {KEY_VARIABLE} to its key." if response.status == HTTPStatus.UNAUTHORIZED else ""
        raise Refused(request.answered(f"HTTP {response.status}: {location.quote(text)}") + remedy, response.status)

    def _gives_up(self, root: str, state: tenacity.RetryCallState) -> bool:
        retries = self.connection.max_retries
        if root not in self._answered_roots:
            retries = min(retries, _RETRIES_BEFORE_FIRST_ANSWER)
        return state.attempt_number > retries

    def _warn_of_outage(self, root: str, state: Any) -> None:
        if root in self._answered_roots and time.monotonic() - self._last_notice > _NOTICE_SECONDS:
            self._last_notice = time.monotonic()
            log.warning("Waiting for the server at %s (%s).", root, state.outcome.exception())


def _tls_context(connection: Connection) -> ssl.SSLContext | bool:
    """Build aiohttp's `ssl` argument. False skips certificate verification."""
    if not connection.verify_certificate:
        return False
    try:
        return ssl.create_default_context(cafile=connection.ca_cert_path)
    except OSError as error:
        raise InputError(f"ca_cert_path {connection.ca_cert_path!r} holds no certificate: {error}") from None


def _seconds_to_wait(state: Any) -> float:
    return max(BACK_OFF(state), state.outcome.exception().retry_after)


def _retry_after(response: aiohttp.ClientResponse) -> int:
    seconds = response.headers.get("Retry-After", "")
    return min(int(seconds), _LONGEST_RETRY_AFTER) if seconds.isdecimal() else 0


async def _read_text(request: HttpRequest, response: aiohttp.ClientResponse) -> str:
    """The reply's body. Reading stops as soon as it is too large, whatever length or compression it declares."""
    limit = _REPLY_BYTES + _REPLY_BYTES_PER_TOKEN * request.tokens
    body = bytearray()
    async for chunk in response.content.iter_chunked(_CHUNK_BYTES):
        body += chunk
        if len(body) > limit:
            reply = f"a reply that is too large: the limit for this request is {limit / 2**20:.0f} MiB"
            raise ServerError(f"{request.answered(reply)} {_CHECK_SERVER}")
    return body.decode(errors="replace")


def _parse_json(request: HttpRequest, text: str) -> Any:
    try:
        with suppress(RecursionError):  # which also means too deep
            if not is_nested_deeper(reply := json.loads(text), MAX_JSON_DEPTH):
                return reply
    except ValueError:
        message = request.answered(f"HTTP 200: {request.location.quote(text)}")
        raise Refused(f"{message} That is not JSON.", HTTPStatus.OK) from None
    too_deep = f"JSON that is nested more than {MAX_JSON_DEPTH} levels deep"
    raise ServerError(f"{request.answered(too_deep)} {_CHECK_SERVER}")
