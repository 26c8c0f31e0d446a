"""Servers that share the work, kept busy up to a limit."""

from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from typing import Any

from lm_eval_causal.backends.base import Ids
from lm_eval_causal.backends.served.calls import BadReply, Call, Reply, ServerError
from lm_eval_causal.backends.served.discovery import discover
from lm_eval_causal.backends.served.http import Client, Connection, Location
from lm_eval_causal.backends.served.schedule import Schedule
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.secrets import Address


class RemoteEngine:
    def __init__(self, base_url: str | Sequence[str] | None, model: str | None, connection: Connection) -> None:
        self._locations = [Location(address) for address in Address(base_url or "").split_replicas()]
        if not self._locations:
            raise InputError("No server was named. Give its address, as in base_url=http://127.0.0.1:8000.")
        self._client, self._homes = Client(connection), dict[int, int]()
        self._dialects = [discover(one.root, partial(self._client.ask, one), model) for one in self._locations]
        self.cards = [dialect.card for dialect in self._dialects]
        self.addresses = [f"The server at {location.root}" for location in self._locations]
        self.batch_size = 2 * connection.num_concurrent  # so that a generation that ends is followed by another

    @property
    def interruptions(self) -> int:
        return self._client.interruptions

    def run(self, calls: Sequence[Call], replica: int | None = None) -> Generator[tuple[int, Reply], None, None]:
        homes = [self._home(call.prompt) if replica is None else replica for call in calls]
        schedule = Schedule([call.prompt for call in calls], homes, all(getattr(one, "reuse", True) for one in calls))
        flying: dict[Future[Any], int] = {}
        with self._client.sending() as send:
            try:
                while True:
                    for index in schedule.take(self._client.connection.num_concurrent - len(flying)):
                        request = self._dialects[homes[index]].request(calls[index])
                        flying[send(self._locations[homes[index]], *request)] = index
                    if not flying:
                        return
                    # Failures come last, so that the replies beside them are kept.
                    for future in sorted(wait(flying, None, FIRST_COMPLETED).done, key=lambda f: bool(f.exception())):
                        schedule.finish(index := flying.pop(future))
                        yield index, self._read(homes[index], calls[index], future.result())
            finally:
                for future in flying:
                    future.cancel()

    def tokenize(self, replica: int, text: str) -> Any:
        return self._ask(replica, "/tokenize", prompt=text, add_special_tokens=False).get("tokens")

    def detokenize(self, replica: int, ids: Sequence[int]) -> str:
        reply = self._ask(replica, "/detokenize", tokens=list(ids), skip_special_tokens=False)
        return str(reply.get("text", reply.get("prompt")))

    def _ask(self, replica: int, path: str, **body: Any) -> dict[str, Any]:
        reply = self._client.ask(self._locations[replica], path, {"model": self.cards[replica].name, **body})
        return reply if isinstance(reply, dict) else {}

    def _home(self, prompt: Ids) -> int:
        """Prompts go to the replicas in turn, and each stays on the one that has cached it."""
        return self._homes.setdefault(hash(prompt), len(self._homes) % len(self._locations))

    def _read(self, replica: int, call: Call, body: Any) -> Reply:
        try:
            return self._dialects[replica].read(call, body)
        except (BadReply, LookupError, TypeError, ValueError, AttributeError) as error:
            fault = str(error) if isinstance(error, BadReply) else f"lacks what was asked for ({error!r})"
            raise ServerError(
                f"{self.addresses[replica]} cannot be trusted: its reply {self._locations[replica].quote(fault)}. "
                "Nothing of it was kept. Check the server's log and flags."
            ) from None
