"""Defines `Settings`, which holds all of the user's options for prompting, generating and scoring.

A field of `Settings` is a keyword of `Scorer.score`, `CausalCallback` and the `evaluate` metric, and a flag of `score`.
Those of the section "Scoring" are also task options. So a new setting needs no change at any entry point.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self, TypedDict

from lm_eval_causal.core.checks import nearest, require_count
from lm_eval_causal.core.decoding import MAX_NEW_TOKENS, Decoding
from lm_eval_causal.core.errors import MAX_POOL_SIZE, InputError

SCORING = "Scoring"
PROMPT = "The prompt"
GENERATING = "Generating, where there are no answers"

BASELINES = ("none", "template")
SOURCE_KINDS = ("passages", "sentences")


def _setting(default: Any, section: str, meaning: str) -> Any:
    """Declare a dataclass field for a setting, with the section and help text that `score --help` shows."""
    return field(default=default, metadata={"section": section, "help": meaning})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How prompts are built, and how answers are generated and scored. Every value is validated on creation."""

    pool_size: int = _setting(10, SCORING, "Questions that each answer is scored under. 1 gives no pool share.")
    pool_seed: int = _setting(0, SCORING, "Decides which questions share a pool.")
    baseline: str = _setting(
        "template", SCORING, "What QACI compares with. 'template': the prompt with empty fields. 'none': no prompt."
    )
    attribute: str | None = _setting(None, SCORING, "Trace each answer to its 'passages' or 'sentences'.")
    final_answer: str | None = _setting(
        None, SCORING, "A regular expression whose first group is the final answer, to test its need of the reasoning."
    )
    max_prompt_tokens: int | None = _setting(None, SCORING, "Longer prompts are cut. By default, the model's limit.")

    template: str | None = _setting(None, PROMPT, "The text around {question} and {context}.")
    chat: bool | None = _setting(
        None, PROMPT, "Use the model's chat template. By default it is used, unless a template is given."
    )
    chat_template_args: Mapping[str, Any] | None = _setting(
        None, PROMPT, 'Variables for the chat template, such as {"enable_thinking": true}.'
    )

    max_new_tokens: int = _setting(MAX_NEW_TOKENS, GENERATING, "The longest answer, in tokens.")
    stop: str | Iterable[str] = _setting((), GENERATING, "Text that ends an answer. There may be several.")
    gen_kwargs: Mapping[str, Any] | None = _setting(
        None, GENERATING, 'Settings of transformers\' generate, such as {"num_beams": 4}. By default it is greedy.'
    )
    seed: int = _setting(0, GENERATING, "For sampling.")

    decoding: Decoding = field(init=False, repr=False)  # the four fields above, in the form that back ends take

    def __post_init__(self) -> None:
        require_count("pool_size", self.pool_size)
        if self.pool_size > MAX_POOL_SIZE:
            raise InputError(f"pool_size is {self.pool_size:,}, over the limit of {MAX_POOL_SIZE:,}. Lower it.")
        require_count("pool_seed", self.pool_seed, least=None)
        if self.baseline not in BASELINES:
            raise InputError(f"baseline must be 'none' or 'template', not {self.baseline!r}.")
        if self.attribute not in (None, *SOURCE_KINDS):
            raise InputError(f"attribute must be 'passages' or 'sentences', not {self.attribute!r}.")
        if self.final_answer is not None:
            _require_pattern(self.final_answer)
        if self.max_prompt_tokens is not None:
            require_count("max_prompt_tokens", self.max_prompt_tokens)
        decoding = Decoding.read(self.gen_kwargs, self.max_new_tokens, self.stop, self.seed)
        object.__setattr__(self, "decoding", decoding)

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Build the settings from keyword arguments. Raises `InputError` for an unknown keyword."""
        known = cls.names()
        for name in keywords:
            if name not in known:
                meant = nearest(name, known)
                remedy = f"Did you mean {meant}?" if meant else f"The settings are {', '.join(known)}."
                raise InputError(f"Unknown setting {name!r}. {remedy}")
        return cls(**keywords)

    @classmethod
    def names(cls, section: str | None = None) -> list[str]:
        """Return the names of all the settings, or of those in one help section."""
        return [item.name for item in fields(cls) if item.init and section in (None, item.metadata["section"])]


def _require_pattern(pattern: Any) -> None:
    try:
        re.compile(pattern).search("")
    except (re.error, TypeError) as error:
        example = r"'The answer is (\d+)'"
        raise InputError(f"final_answer is no regular expression ({error}). Write one such as {example}.") from error


class SettingKeywords(TypedDict, total=False):
    """The fields of `Settings` again, so that editors and type checkers know them as keywords."""

    pool_size: int
    pool_seed: int
    baseline: str
    attribute: str | None
    final_answer: str | None
    max_prompt_tokens: int | None
    template: str | None
    chat: bool | None
    chat_template_args: Mapping[str, Any] | None
    max_new_tokens: int
    stop: str | Iterable[str]
    gen_kwargs: Mapping[str, Any] | None
    seed: int
