"""Tokenizes a user-supplied answer as the model itself would have written it."""

import logging
import re

from lm_eval_causal.core.decoding import FORCED_TOKENS, Decoding
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.examples import Spacing
from lm_eval_causal.core.hf_decoding import HFDecoding
from lm_eval_causal.prompts.codec import Codec
from lm_eval_causal.prompts.vocabulary import Vocabulary
from lm_eval_causal.text.thinking import empty_block_at_end

log = logging.getLogger(__name__)

_UNSPACED = re.compile("[\u0e00-\u0eff\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]")  # scripts without spaces between words


def encode_answer(codec: Codec, text: str, prompt: str, spacing: Spacing = "typed") -> list[int]:
    """Tokenize an answer that follows `prompt` as plain text: a string such as <|im_end|> is not made a control token.

    Args:
        codec: The model's tokenizer.
        text: The answer. If it begins with no white space, it gets the space that would follow `prompt`.
        prompt: The text that it follows.
        spacing: Where the text comes from, which says whether its leading space may have been lost.
    """
    return encode_protected_answer(codec, codec.vocabulary.protect(text), prompt, spacing)


def encode_protected_answer(codec: Codec, text: str, prompt: str, spacing: Spacing) -> list[int]:
    """Encode an answer in which an unescaped control token's name, such as <|im_end|>, becomes that token."""
    vocabulary = codec.vocabulary
    if not text.strip():
        return []
    if codec.info.seq2seq:
        return vocabulary.encode_text(text, target=_has_target_side(codec))
    if not text[0].isspace() and _may_have_lost_its_space(vocabulary, spacing):
        text = _space_after(codec, prompt) + text
    if name := vocabulary.control_token_at_end(prompt):
        # Encode the answer together with the prompt's final control token, after which some tokenizers add a space.
        ids = vocabulary.encode(name + text)
        if ids[0] == vocabulary.control[name]:
            return ids[1:]
    return _encode_as_continuation(vocabulary, text)


def _may_have_lost_its_space(vocabulary: Vocabulary, spacing: Spacing) -> bool:
    if spacing == "decoded":
        return vocabulary.decode(vocabulary.encode_text(" a")) != " a"
    return spacing == "typed"


def _space_after(codec: Codec, prompt: str) -> str:
    """Return the whitespace with which the model would begin its answer to `prompt`."""
    layout = codec.chat.layout
    if layout and prompt.endswith((layout.prompt_end, layout.prompt_end + layout.preamble)):
        return layout.space
    if not prompt or prompt[-1].isspace() or _UNSPACED.match(prompt[-1]):
        return ""
    if codec.vocabulary.control_token_at_end(prompt) or empty_block_at_end(prompt):
        return ""
    return " "


def _encode_as_continuation(vocabulary: Vocabulary, text: str) -> list[int]:
    """Return the token ids that decode to exactly `text` when they follow other text.

    Some tokenizers put a space before whatever they encode. That space can serve as the text's own first one, and
    after a line break they add none.
    """
    line_break = vocabulary.encode_text("\n")
    expected = vocabulary.decode(line_break) + vocabulary.unprotect(text)
    candidates = [
        vocabulary.encode(text),
        vocabulary.encode(text.removeprefix(" ")),
        vocabulary.encode("\n" + text)[len(line_break) :],
    ]
    for ids in candidates:
        if vocabulary.decode(line_break + ids) == expected:
            return ids
    return candidates[0]  # the tokenizer cannot reproduce this text exactly


def decoder_start(codec: Codec, decoding: Decoding, given: bool) -> tuple[int, ...]:
    """Return the tokens that an encoder-decoder model's answer must begin with. They are decoder input, never scored.

    They are the decoder's start token, and then any forced one, such as a language. For each, the generation settings
    come first, then the model's own configuration, then how the tokenizer opens a target text.

    Args:
        codec: The model's tokenizer.
        decoding: The generation settings, which may name `decoder_start_token_id` and `forced_bos_token_id`.
        given: Whether the answers are supplied, not generated. Then their language has to be known.
    """
    if not codec.info.seq2seq:
        return ()
    named_first, named_forced = (decoding.settings.get(name) for name in FORCED_TOKENS)
    # To match the harness's `hf` model, ignore the tokenizer's language token: a forced one is already in `decoding`.
    as_hf = isinstance(decoding, HFDecoding)
    default_first, tokenizer_forced = (codec.info.decoder_start[:1], ()) if as_hf else _start_by_tokenizer(codec)
    first = default_first if named_first is None else (named_first,)
    if named_forced is not None:
        forced: tuple[int, ...] = (named_forced,)
    else:
        forced = () if as_hf else _default_forced(codec, tokenizer_forced, given)
    start = first + forced
    if not all(isinstance(token, int) and 0 <= token < codec.info.embedding_size for token in start):
        raise InputError(f"{' and '.join(FORCED_TOKENS)} must be ids of this model's tokens, not {start}.")
    language_is_unknown = not _has_target_side(codec) and not forced and named_first is None
    if given and language_is_unknown and codec.info.eos_ids.intersection(first):
        raise InputError(
            "This translation model needs the language of the answers. Set forced_bos_token_id among the generation "
            "settings, or tgt_lang on its tokenizer."
        )
    return start


def _start_by_tokenizer(codec: Codec) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the decoder's start token, and the tokens that follow it when the tokenizer encodes a target text."""
    first = codec.info.decoder_start[:1]
    if not _has_target_side(codec):
        return first, ()
    before, after = codec.vocabulary.wrapping(target=True)
    # mBART's tokenizer puts the language token after a target's EOS, and the model uses it as the decoder's start.
    if len(after) > 1 and after[-1] not in codec.info.eos_ids:
        first = (after[-1],)
    if tuple(before[:1]) == first:
        before = before[1:]
    return first, tuple(before)


def _default_forced(codec: Codec, tokenizer_forced: tuple[int, ...], given: bool) -> tuple[int, ...]:
    """Return the default forced first tokens, such as a language tag: the model config's, or else the tokenizer's."""
    model_forced = codec.info.decoder_start[1:]
    if model_forced and tokenizer_forced and model_forced != tokenizer_forced:
        conflict = (
            f"The model's generation_config begins each answer with {codec.vocabulary.decode(model_forced)}, and its "
            f"tokenizer with {codec.vocabulary.decode(tokenizer_forced)}."
        )
        if given:
            raise InputError(f"{conflict} Name the one that fits the answers as the setting forced_bos_token_id.")
        log.warning("%s The answers are generated as the generation_config says.", conflict)
    return model_forced or tokenizer_forced


def _has_target_side(codec: Codec) -> bool:
    """Whether the tokenizer can encode a target text. A multilingual one cannot until it is told the language."""
    return getattr(codec.tokenizer, "tgt_lang", True) is not None
