"""A prompt is tokenised once for all its options, with the token ids that the harness gives the joined text."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import tiny_model, tiny_tokenizer
from tokenizers import ByteLevelBPETokenizer, SentencePieceBPETokenizer, SentencePieceUnigramTokenizer
from transformers import PreTrainedTokenizerFast

from lm_eval_causal.core.examples import TextQuery
from lm_eval_causal.harness.model import CausalHFLM

PIECES = [
    "Answer",
    ":",
    " ",
    "  ",
    "\n",
    "the",
    "re",
    "'s",
    "北京",
    "🙂",
    "1",
    "234",
    "<s>",
    "a" * 61,
    "ab" * 50,
    "=" * 99,
]
TEXTS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=60).map("".join)


def trained(kind):
    """Its tokens span the end of a prompt, and long runs of one character."""
    backend = kind()
    corpus = [one + other + one for one in PIECES for other in PIECES]
    backend.train_from_iterator(corpus, vocab_size=400, special_tokens=["<unk>", "<s>", "</s>"], show_progress=False)
    return PreTrainedTokenizerFast(tokenizer_object=backend._tokenizer, bos_token="<s>", eos_token="</s>")


TOKENIZERS = {
    "byte-level BPE": lambda: trained(ByteLevelBPETokenizer),
    "SentencePiece BPE": lambda: trained(SentencePieceBPETokenizer),
    "unigram": lambda: trained(SentencePieceUnigramTokenizer),
    "with BOS and EOS": lambda: tiny_tokenizer(adds_bos=True, adds_eos=True),
}


@pytest.fixture(scope="module", params=TOKENIZERS)
def lm(request):
    return CausalHFLM(tiny_model(), tokenizer=TOKENIZERS[request.param]())


@settings(max_examples=200)
@given(prompt=TEXTS.filter(str.strip), option=TEXTS)
def test_the_ids_are_those_of_the_harness(lm, prompt, option):
    assert list(map(list, lm._tokenize_pair(prompt, option))) == list(lm._encode_pair(prompt, option))


def test_the_tokenised_text_does_not_grow_with_the_prompt_times_its_options(monkeypatch):
    lm, lengths = CausalHFLM(tiny_model(max_position_embeddings=8192), tokenizer=tiny_tokenizer()), []
    encode = lm.tok_encode
    monkeypatch.setattr(lm, "tok_encode", lambda text: lengths.append(len(text)) or encode(text))
    options = [f" option {number}" for number in range(200)]
    prompt = ",".join(options) + "\nAnswer:"
    requests = [lm.encode_text_query(TextQuery(prompt, option)) for option in options]
    assert [lm.tokenizer.decode(request.answer) for request in requests] == options
    assert sorted(lengths)[-2] < len(prompt) / 10
