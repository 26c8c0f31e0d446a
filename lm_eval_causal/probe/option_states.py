"""Runs the model on every option of many items, and keeps its log-probabilities and, on disk, its hidden states."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress

import numpy as np

from lm_eval_causal.backends.base import SpanRequest, StateBackend, States
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.progress import progress_bar
from lm_eval_causal.probe.option_items import EncodeOption, OptionItem, span_requests
from lm_eval_causal.probe.states import naming_items
from lm_eval_causal.scoring.cache import Cache, cached
from lm_eval_causal.store.files import explain

_CHUNK_BYTES = 1 << 28  # the most bytes of hidden states in memory while the model runs
_MOST_CHUNK_ITEMS = 128


class OptionReadings:
    """The log-probability and hidden states of every item's options, either with or without the question in the prompt.

    The states are kept layer by layer in a temporary file without a name, which the operating system frees however the
    process ends. A row that was not read has the log-probability NaN, and states of 0.
    """

    def __init__(self, rows: int, layer_count: int) -> None:
        self.layer_count = layer_count
        self.logprobs = [math.nan] * rows  # in nats
        self.token_counts = [0] * rows
        self._width = 0
        with _explained():
            self._file = tempfile.TemporaryFile(prefix="lm-eval-causal-")  # noqa: SIM115

    def store(self, row: int, request: SpanRequest, reading: States) -> None:
        """Store one option's results. `reading` is its log-probability as two float32 terms, then its hidden states."""
        self.logprobs[row] = float(reading[:2].sum(dtype=np.float64))
        self.token_counts[row] = len(request.answer)
        states = reading[2:].reshape(self.layer_count, -1)
        self._width = states.shape[1]
        with _explained():
            for layer, state in enumerate(states):
                self._file.seek((layer * len(self.logprobs) + row) * state.nbytes)
                self._file.write(state.tobytes())
            self._file.flush()

    def layer(self, index: int) -> States:
        """Load one layer's hidden states from disk, as an array (options, width)."""
        states = np.zeros((len(self.logprobs), self._width), dtype=np.float32)
        self._file.seek(index * states.nbytes)
        self._file.readinto(states.data)
        return states

    def close(self) -> None:
        """Delete the temporary file."""
        with suppress(OSError):  # a full disk has been reported already
            self._file.close()


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise explain(error, f"Cannot keep hidden states in {tempfile.gettempdir()}, which TMPDIR chooses") from error


def read_options(
    items: Sequence[OptionItem],
    backend: StateBackend,
    encode: EncodeOption,
    cache: Cache | None,
    real: OptionReadings,
    blind: OptionReadings,
    name: str,
) -> None:
    """Read each option's log-probability and hidden states, with the question and, if possible, without it (blind).

    Args:
        items: What to read.
        backend: The model, which has to be running.
        encode: Turns an option and its prompt into token ids.
        cache: Stores the readings, so that an interrupted run can resume.
        real: Receives the readings under the real prompts.
        blind: Receives those under the blind prompts.
        name: For the progress bar.
    """
    first_rows = np.cumsum([0, *map(len, items)]).tolist()
    done = 0
    chunk_size = 1  # until the size of an option's hidden states is known
    with progress_bar(f"Reading {name}", len(items), "items") as bar:
        while done < len(items):
            chunk = items[done : done + chunk_size]
            wanted = []
            for index, item in enumerate(chunk, done):
                wanted.append((real, index, span_requests(item.choices, item.choices.queries, encode)))
                wanted.append((blind, index, _blind_requests(item, encode)))
            names = {request: items[index].id for _, index, requests in wanted for request in requests}
            readings = {}
            for request, reading in _read(backend, cache, names):
                readings[request] = reading
                bar.update(0.999 * len(chunk) / len(names))  # rounding must not run past the total
            for target, index, requests in wanted:
                for row, request in enumerate(requests, first_rows[index]):
                    target.store(row, request, readings[request])
            done += len(chunk)
            bar.n = done
            bytes_an_item = 2 * sum(map(len, chunk)) * reading.nbytes / len(chunk)
            chunk_size = int(np.clip(_CHUNK_BYTES / bytes_an_item, 1, _MOST_CHUNK_ITEMS))


def _blind_requests(item: OptionItem, encode: EncodeOption) -> list[SpanRequest]:
    """Build an item's option requests with its question removed. Empty if that fails, or an option has no tokens."""
    try:
        requests = span_requests(item.choices, item.blind, encode) if item.blind else []
    except InputError:
        return []
    return requests if all(request.answer for request in requests) else []


def _read(
    backend: StateBackend, cache: Cache | None, names: dict[SpanRequest, str]
) -> Iterator[tuple[SpanRequest, States]]:
    def compute(missing: Sequence[SpanRequest]) -> Iterator[tuple[int, States]]:
        for index, (logprobs, states) in backend.span_states(missing):
            yield index, _as_reading(float(logprobs.sum()), states)

    requests = list(names)
    with naming_items(list(names.values())), closing(cached(cache, compute, requests, "span states")) as readings:
        for index, reading in readings:
            yield requests[index], reading


def _as_reading(logprob: float, states: States) -> States:
    """Pack a log-probability, split into two float32 terms for precision, and hidden states into one array to cache."""
    rounded = np.float32(logprob)
    return np.concatenate([np.array([rounded, logprob - float(rounded)], dtype=np.float32), states.ravel()])
