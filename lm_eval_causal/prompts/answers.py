"""The tokens of a given answer: those that the model itself would have written."""

import logging
import re
from typing import Literal

from lm_eval_causal.core.decoding import FORCED_TOKENS, Decoding
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.prompts.codec import Codec

log = logging.getLogger(__name__)

# Where an answer's text comes from. A typed one lacks its leading space, and so may one that SentencePiece decoded.
Spacing = Literal["typed", "decoded", "exact"]

_UNSPACED = re.compile("[\u0e00-\u0eff\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]")  # scripts without spaces between words


def encode_answer(codec: Codec, text: str, prompt: str, spacing: Spacing = "typed") -> list[int]:
    """Without special tokens. An answer that begins with no white space gets the space that would follow `prompt`."""
    vocabulary = codec.vocabulary
    if not text.strip():
        return []
    if codec.info.seq2seq:
        return vocabulary.encode_text(text, target=_has_target_side(codec))
    exact = spacing == "exact" or (spacing == "decoded" and vocabulary.decode(vocabulary.encode_text(" a")) == " a")
    if not exact and not text[0].isspace():
        text = _space_after(codec, prompt) + text
    if last := next((name for name in vocabulary.special if prompt.endswith(name)), None):
        # Whether a space is put after a special token depends on the tokenizer, so let it see that token.
        ids = vocabulary.encode(last + vocabulary.protect(text))
        if ids[0] == vocabulary.special[last]:
            return ids[1:]
    # Some tokenizers put a space before whatever they encode. After a line break they do not.
    anchor, encode = vocabulary.encode_text("\n"), vocabulary.encode_text
    candidates = [encode(text), encode(text.removeprefix(" ")), encode("\n" + text)[len(anchor) :]]
    faithful = (ids for ids in candidates if vocabulary.decode(anchor + ids) == vocabulary.decode(anchor) + text)
    return next(faithful, candidates[0])


def preamble_for(codec: Codec, text: str) -> str:
    """What the chat template writes before a finished answer, unless this answer begins with that itself."""
    preamble = codec.chat.layout.preamble if codec.chat.layout else ""
    tag = re.match(r"\s*(<[^>]*>|\S+)", preamble)
    return "" if tag and text.lstrip().startswith(tag[1]) else preamble


def _space_after(codec: Codec, prompt: str) -> str:
    layout = codec.chat.layout
    if layout and prompt.endswith((layout.opening, layout.opening + layout.preamble)):
        return layout.space
    opens_line = not prompt or prompt[-1].isspace() or prompt.endswith(tuple(codec.vocabulary.special))
    return "" if opens_line or _UNSPACED.match(prompt[-1]) else " "


def _has_target_side(codec: Codec) -> bool:
    """A multilingual tokenizer has none until it is told the target language."""
    return getattr(codec.tokenizer, "tgt_lang", True) is not None


def decoder_start(codec: Codec, decoding: Decoding, given: bool) -> tuple[int, ...]:
    """The tokens that an encoder-decoder model's answer is forced to begin with. They are fed, but not scored.

    The generation settings come first, then the model's own, then how the tokenizer opens a target text.
    """
    if not codec.info.seq2seq:
        return ()
    first, forced = codec.info.decoder_start[:1], codec.info.decoder_start[1:]
    before, after = codec.vocabulary.wrapping(target=True) if _has_target_side(codec) else ([], [])
    if (
        len(after) > 1 and after[-1] not in codec.info.eos_ids
    ):  # mBART moves a target's language from its end to its start
        first = (after[-1],)
    opening = tuple(before[1:] if tuple(before[:1]) == first else before)
    named_first, named_forced = (decoding.settings.get(name) for name in FORCED_TOKENS)
    if named_forced is None and forced and opening and forced != opening:
        log.warning("The model forces token %d first, and its tokenizer %d. Using the model's.", forced[0], opening[0])
    start = (first if named_first is None else (named_first,)) + (
        forced or opening if named_forced is None else (named_forced,)
    )
    if not all(isinstance(token, int) and 0 <= token < codec.info.embedding_size for token in start):
        raise InputError(f"{' and '.join(FORCED_TOKENS)} must be ids of this model's tokens, not {start}.")
    if (
        given
        and not _has_target_side(codec)
        and len(start) == 1
        and named_first is None
        and first[0] in codec.info.eos_ids
    ):
        raise InputError(
            "This translation model needs the language of the answers. Set forced_bos_token_id among the generation "
            "settings, or tgt_lang on its tokenizer."
        )
    return start
