"""Generation settings. Every entry point parses them here, so that a setting means the same everywhere."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self
from urllib.parse import quote

from lm_eval_causal.core.checks import require_count
from lm_eval_causal.core.errors import InputError

log = logging.getLogger(__name__)

MAX_NEW_TOKENS = 128
LENGTH_NAMES = ("max_gen_toks", "max_new_tokens", "max_tokens", "max_completion_tokens")  # the first given counts
FORCED_TOKENS = ("decoder_start_token_id", "forced_bos_token_id")
END_TOKENS = ("eos_token_id", "forced_eos_token_id")
SAMPLING_ONLY = ("temperature", "top_p", "top_k", "top_h", "min_p", "typical_p", "epsilon_cutoff", "eta_cutoff")
_NO_EFFECT = [("num_beams", 1), ("num_return_sequences", 1), ("repetition_penalty", 1), ("min_new_tokens", 0)]
_UNSUPPORTED = {
    "max_length": "Use max_gen_toks instead.",
    "max_time": "It would make the answers depend on the machine. Use max_gen_toks instead.",
    "stop_strings": "Use until instead.",
    "num_return_sequences": "Use the task's repeats instead.",
    "return_dict_in_generate": "Leave it out.",
}


@dataclass(frozen=True)
class Decoding:
    """Generation settings: greedy decoding, unless `settings` holds arguments for transformers' `generate`."""

    max_new_tokens: int = MAX_NEW_TOKENS
    stop: tuple[str, ...] = ()  # texts that end an answer
    settings: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0  # for sampling
    think_end: str | int | None = None  # the text or token that ends thinking, where the user named one

    def __post_init__(self) -> None:
        require_count("max_new_tokens", self.max_new_tokens)
        require_count("seed", self.seed, least=None)
        if not all(isinstance(stop, str) and stop for stop in self.stop):
            raise InputError(f"Stop strings must be text that is not empty; got {list(self.stop)!r}.")

    @classmethod
    def read(
        cls,
        gen_kwargs: Mapping[str, Any] | None,
        max_new_tokens: int = MAX_NEW_TOKENS,
        stop: str | Iterable[str] = (),
        seed: int = 0,
        think_end: str | int | None = None,
    ) -> Self:
        """Parse the harness's `gen_kwargs`. A length in them, such as `max_gen_toks`, overrides `max_new_tokens`."""
        settings = {name: value for name, value in (gen_kwargs or {}).items() if value is not None}
        settings = {name: value for name, value in settings.items() if (name, value) not in _NO_EFFECT}
        for name in settings.keys() & _UNSUPPORTED.keys():
            raise InputError(f"The generation setting {name} is not supported. {_UNSUPPORTED[name]}")
        lengths = [settings.pop(name) for name in LENGTH_NAMES if name in settings]
        until = filter(None, _as_list(settings.pop("until", ())))
        stops = tuple(dict.fromkeys([*_as_list(stop), *until]))
        return cls(lengths[0] if lengths else max_new_tokens, stops, _read_sampling(settings), seed, think_end)

    @property
    def samples(self) -> bool:
        """Whether decoding uses sampling."""
        return bool(self.settings.get("do_sample"))

    def without(self, *names: str) -> Self:
        """Return a copy without the named generation settings."""
        return replace(self, settings={name: value for name, value in self.settings.items() if name not in names})

    def describe(self) -> str:
        """Format the generation settings as text for comparing runs, without the marker that ends thinking."""
        parts = [f"{key}={value}" for key, value in sorted(self.settings.items())] or ["greedy"]
        if self.samples:
            parts.append(f"seed={self.seed}")
        if self.stop:
            parts.append(f"stop={'+'.join(quote(stop, safe='') for stop in sorted(self.stop))}")
        return ",".join(parts).replace("|", "%7C")


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _read_sampling(settings: dict[str, Any]) -> dict[str, Any]:
    """Normalise the sampling settings. As in the harness, a temperature above 0 samples, unless `do_sample` is off."""
    temperature = settings.get("temperature", 0)
    samples = settings.get("do_sample", isinstance(temperature, int | float) and temperature > 0)
    if not isinstance(temperature, int | float) or samples not in (True, False):
        raise InputError(f"temperature must be a number and do_sample true or false, not {temperature!r}, {samples!r}.")
    if not samples:
        if temperature > 0:
            log.warning("do_sample is false, so decoding is greedy and the temperature of %g is not used.", temperature)
        return {name: value for name, value in settings.items() if name not in ("do_sample", *SAMPLING_ONLY)}
    if "temperature" not in settings:
        return settings | {"do_sample": True}
    if temperature <= 0:
        raise InputError("Sampling needs a temperature above 0. Set one, or leave do_sample out.")
    return settings | {"do_sample": True, "temperature": float(temperature)}
