"""Generation settings as in the harness's `hf` model: a task's settings override the model's `generation_config`."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from lm_eval_causal.core.decoding import SAMPLING_ONLY, Decoding

# The `generation_config` settings that can change an answer, each with the value at which it has no effect.
# Not listed: do_sample and max_length (the `hf` model overrides them), max_new_tokens and eos_token_id (own fields).
_NEUTRAL: dict[str, Any] = {
    "bad_words_ids": [],
    "begin_suppress_tokens": [],
    "diversity_penalty": 0,
    "early_stopping": False,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "exponential_decay_length_penalty": None,
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
    "guidance_scale": 1,
    "length_penalty": 1,
    "min_length": 0,
    "min_new_tokens": 0,
    "no_repeat_ngram_size": 0,
    "num_beam_groups": 1,
    "num_beams": 1,
    "renormalize_logits": False,
    "repetition_penalty": 1,
    "sequence_bias": [],
    "suppress_tokens": [],
    "watermarking_config": None,
    **dict.fromkeys(SAMPLING_ONLY),
}
_BEAMS_ONLY = ("diversity_penalty", "early_stopping", "length_penalty", "num_beam_groups", "renormalize_logits")


@dataclass(frozen=True)
class HFDecoding(Decoding):
    """Generation settings that match the harness's `hf` model at batch size 1. `HFStopRule` stops and trims answers.

    `max_new_tokens` is the task's limit, for which a prompt leaves room. `settings` has the task's and the model's.

    Attributes:
        from_model: The settings that come from the model's `generation_config`, with any `max_new_tokens`.
        ignored: The model's settings that the back end cannot apply, or "generation_config" if that is unknown.
        eos_ids: The tokens at which transformers ends an answer.
        has_empty_stop: Whether "" is among the stop strings. `hf` finds it after the first token.
    """

    from_model: Mapping[str, Any] = field(default_factory=dict)
    ignored: tuple[str, ...] = ()
    eos_ids: tuple[int, ...] = ()
    has_empty_stop: bool = False

    @classmethod
    def combine(cls, own: Decoding, gen_kwargs: Mapping[str, Any], generation_config: Mapping[str, Any]) -> Self:
        """Merge the model's `generation_config` defaults into a task's generation settings.

        Args:
            own: What `Decoding.read` makes of `gen_kwargs`.
            gen_kwargs: The task's settings. Any that it names replaces the model's, even with a value of no effect.
            generation_config: The model's default generation settings.
        """
        defaults = {
            name: value
            for name, value in generation_config.items()
            if name in _NEUTRAL and name not in gen_kwargs and value not in (None, _NEUTRAL[name])
        }
        if gen_kwargs.get("min_new_tokens", generation_config.get("min_new_tokens")) is not None:
            defaults.pop("min_length", None)
        unused: list[str] = []
        if not own.samples:
            unused += SAMPLING_ONLY
        if "num_beams" not in {*defaults, *own.settings}:
            unused += _BEAMS_ONLY
        defaults = {name: value for name, value in defaults.items() if name not in unused}

        settings = {**defaults, **own.settings}
        if own.samples and gen_kwargs.get("top_k", 0) is None:  # which turns transformers' default of 50 off
            settings["top_k"] = 0
        if generation_config.get("max_new_tokens"):
            defaults["max_new_tokens"] = generation_config["max_new_tokens"]
        eos = gen_kwargs.get("eos_token_id", generation_config.get("eos_token_id"))
        until = gen_kwargs.get("until")
        return cls(
            own.max_new_tokens,
            own.stop,
            settings,
            own.seed,
            own.think_end,
            from_model=defaults,
            eos_ids=(eos,) if isinstance(eos, int) else tuple(eos or ()),
            has_empty_stop="" in (until if isinstance(until, list) else [until]),
        )

    def limited_to(self, supported: Collection[str]) -> Self:
        """Return a copy without the model's generation defaults that are not `supported`, listing them in `ignored`."""
        ignored = sorted(self.from_model.keys() - {*supported, "max_new_tokens"})
        applied = {name: value for name, value in self.from_model.items() if name not in ignored}
        return replace(self.without(*ignored), from_model=applied, ignored=tuple(ignored))

    @property
    def rule(self) -> str:
        """A label for comparing runs: "hf" if all model generation defaults were applied, else "hf without NAMES"."""
        return f"hf without {','.join(self.ignored)}" if self.ignored else "hf"

    def most_tokens(self, encoder_tokens: int) -> int:
        """Return the most tokens that the `hf` model would generate. `encoder_tokens` is 0 for a decoder-only model.

        `hf` passes `max_length`, as the prompt's length plus the task's limit. transformers prefers a model's own
        `max_new_tokens` to that, and an encoder-decoder model spends all of it on its first token and the answer.
        """
        if "max_new_tokens" in self.from_model:
            return self.from_model["max_new_tokens"]
        return encoder_tokens + self.max_new_tokens - 1 if encoder_tokens else self.max_new_tokens


def turned_off(own: Decoding, gen_kwargs: Mapping[str, Any]) -> list[str]:
    """List the settings that a task sets only to disable a model's default, as with `repetition_penalty=1`."""
    names = [name for name in gen_kwargs if name in _NEUTRAL and name not in own.settings]
    return sorted(name for name in names if own.samples or name not in SAMPLING_ONLY)
