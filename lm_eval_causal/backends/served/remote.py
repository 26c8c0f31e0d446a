"""Spreads HTTP requests over a model's server replicas, with a limit on how many are in flight."""

from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from typing import Any

from lm_eval_causal.backends.served.calls import (
    BadReply,
    Call,
    EngineReply,
    ServerError,
    may_reuse_prefix,
    total_tokens,
)
from lm_eval_causal.backends.served.discovery import discover
from lm_eval_causal.backends.served.http import Client, Connection, HttpRequest
from lm_eval_causal.backends.served.location import Location, split_addresses
from lm_eval_causal.backends.served.schedule import Schedule
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.questions import Ids


class RemoteEngine:
    """Runs requests on one or more SGLang or vLLM servers over HTTP.

    Args:
        base_url: The address of each replica.
        model: Which of the servers' models to use. None where they have only one.
        connection: Limits, time-outs and certificates.
    """

    def __init__(self, base_url: str | Sequence[str] | None, model: str | None, connection: Connection) -> None:
        self._locations = [Location(address) for address in split_addresses(base_url)]
        if not self._locations:
            raise InputError("No server was named. Give its address, as in base_url=http://127.0.0.1:8000.")
        self._client = Client(connection)
        self._replica_of_prompt: dict[int, int] = {}  # by the prompt's hash
        self._dialects = [
            discover(location.root, partial(self._client.ask, location), model) for location in self._locations
        ]
        self.cards = [dialect.card for dialect in self._dialects]
        self.addresses = [f"The server at {location.root}" for location in self._locations]
        self.batch_size = 2 * connection.num_concurrent  # so that a generation that ends is followed by another

    @property
    def outages(self) -> int:
        return self._client.outages

    def run(self, calls: Sequence[Call], replica: int | None = None) -> Generator[tuple[int, EngineReply], None, None]:
        if not calls:
            return
        replicas = [self._assign_replica(call.prompt) if replica is None else replica for call in calls]
        schedule = Schedule([call.prompt for call in calls], replicas, all(map(may_reuse_prefix, calls)))
        in_flight: dict[Future[Any], int] = {}  # the index of each future's call
        with self._client.sending() as send:
            try:
                while True:
                    for index in schedule.take(self._client.connection.num_concurrent - len(in_flight)):
                        in_flight[send(self._request(replicas[index], calls[index]))] = index
                    if not in_flight:
                        return
                    for future in wait(in_flight, return_when=FIRST_COMPLETED).done:
                        index = in_flight.pop(future)
                        schedule.finish(index)
                        yield index, self._read(replicas[index], calls[index], future.result())
            finally:
                for future in in_flight:
                    future.cancel()

    def tokenize(self, replica: int, text: str) -> Any:
        """The ids that a replica's own tokenizer gives for `text`."""
        return self._ask(replica, "/tokenize", prompt=text, add_special_tokens=False).get("tokens")

    def detokenize(self, replica: int, ids: Sequence[int]) -> str:
        """The text that a replica's own tokenizer gives for `ids`."""
        reply = self._ask(replica, "/detokenize", tokens=list(ids), skip_special_tokens=False)
        return str(reply.get("text", reply.get("prompt")))  # SGLang's name for it, or vLLM's

    def _ask(self, replica: int, path: str, **body: Any) -> dict[str, Any]:
        reply = self._client.ask(self._locations[replica], path, {"model": self.cards[replica].name, **body})
        return reply if isinstance(reply, dict) else {}

    def _assign_replica(self, prompt: Ids) -> int:
        """Assign new prompts to replicas round-robin, and keep each prompt on the replica that has cached it."""
        next_in_turn = len(self._replica_of_prompt) % len(self._locations)
        return self._replica_of_prompt.setdefault(hash(prompt), next_in_turn)

    def _request(self, replica: int, call: Call) -> HttpRequest:
        path, body = self._dialects[replica].request(call)
        return HttpRequest(self._locations[replica], path, body, total_tokens(call))

    def _read(self, replica: int, call: Call, body: Any) -> EngineReply:
        try:
            return self._dialects[replica].read(call, body)
        except BadReply as error:
            fault = str(error)
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            fault = f"lacks what was asked for ({error!r})"
        raise ServerError(
            f"{self.addresses[replica]} cannot be trusted: its reply {self._locations[replica].quote(fault)}. "
            "Nothing of it was kept. Check the server's log and flags."
        )
