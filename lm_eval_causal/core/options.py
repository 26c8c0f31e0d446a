"""What a user can choose about a run, checked once, and the signature that records it."""

from __future__ import annotations

import difflib
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any
from urllib.parse import quote

from lm_eval_causal.core.errors import MAX_POOL_SIZE, InputError
from lm_eval_causal.metrics.causal import METRIC_VERSION

BASELINES = ("none", "template")


def require_count(name: str, value: Any, least: int | None = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or (least is not None and value < least):
        bound = "" if least is None else f" of at least {least}"
        raise InputError(f"{name} must be a whole number{bound}, not {value!r}.")


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The known name that `name` is probably a slip for."""
    folded = {option.lower(): option for option in known}
    matches = difflib.get_close_matches(name.lower(), folded, n=1, cutoff=cutoff)
    return folded[matches[0]] if matches else None


@dataclass(frozen=True)
class Options:
    """How answers are scored."""

    pool_size: int = 10
    pool_seed: int = 0
    baseline: str = "none"
    max_prompt_tokens: int | None = None  # None: as many as the model takes

    def __post_init__(self) -> None:
        require_count("pool_size", self.pool_size)
        if self.pool_size > MAX_POOL_SIZE:
            raise InputError(f"pool_size is {self.pool_size:,}, over the limit of {MAX_POOL_SIZE:,}. Lower it.")
        require_count("pool_seed", self.pool_seed, least=None)
        if self.baseline not in BASELINES:
            raise InputError(f"baseline must be 'none' or 'template', not {self.baseline!r}.")
        if self.max_prompt_tokens is not None:
            require_count("max_prompt_tokens", self.max_prompt_tokens)


@dataclass(frozen=True)
class Decoding:
    """How answers are generated: greedily, unless `settings` holds arguments of transformers' `generate`."""

    max_new_tokens: int = 128
    stop: tuple[str, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    think_end: str | int | None = None

    def __post_init__(self) -> None:
        require_count("max_new_tokens", self.max_new_tokens)
        require_count("seed", self.seed, least=None)
        if not all(isinstance(stop, str) and stop for stop in self.stop):
            raise InputError(f"Stop strings must be text that is not empty; got {list(self.stop)!r}.")

    @classmethod
    def of(
        cls, max_new_tokens: int, stop: str | Iterable[str], settings: Mapping[str, Any] | None, seed: int
    ) -> Decoding:
        """From arguments as a user gives them."""
        return cls(max_new_tokens, (stop,) if isinstance(stop, str) else tuple(stop), dict(settings or {}), seed)

    @property
    def samples(self) -> bool:
        return bool(self.settings.get("do_sample"))

    def describe(self) -> str:
        """For the signature. `think_end` belongs to the model, and is recorded with it."""
        parts = [f"{key}={value}" for key, value in sorted(self.settings.items())] or ["greedy"]
        if self.samples:
            parts.append(f"seed={self.seed}")
        if self.stop:
            parts.append(f"stop={'+'.join(quote(stop, safe='') for stop in sorted(self.stop))}")
        return ",".join(parts).replace("|", "%7C")


@dataclass(frozen=True)
class Signature:
    """All that must be equal for two runs to be ranked together, and the pool seed, which marks a repeat."""

    version: str
    data: str
    prompt: str
    pool_size: str
    pool_seed: str
    baseline: str
    decoding: str
    max_prompt_tokens: str
    max_new_tokens: str

    @classmethod
    def of(cls, data: str, prompt: str, pool_size: int, options: Options, decoding: Decoding | None) -> Signature:
        """`pool_size` is the size that the pools really have; `decoding` is None for given answers."""
        return cls(
            version=str(METRIC_VERSION),
            data=data,
            prompt=prompt,
            pool_size=str(pool_size),
            pool_seed=str(options.pool_seed),
            baseline=options.baseline,
            decoding=decoding.describe() if decoding else "given",
            max_prompt_tokens=str(options.max_prompt_tokens or "model"),
            max_new_tokens=str(decoding.max_new_tokens) if decoding else "given",
        )

    @classmethod
    def parse(cls, line: str) -> Signature:
        parts = dict(part.partition(":")[::2] for part in line.split("|"))
        if set(parts) != {item.name for item in fields(cls)}:
            raise InputError(f"{json.dumps(line)} is not a signature of lm-eval-causal.")
        return cls(**parts)

    def __str__(self) -> str:
        return "|".join(f"{name}:{value}" for name, value in asdict(self).items())
