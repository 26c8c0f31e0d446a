"""`HFStopRule` on generated token sequences, against the harness's own stopping criteria and post-processing."""

import random

import pytest
import torch
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from lm_eval.models.utils_hf import stop_sequences_criteria
from tiny import EOS, PAD, codec_of, tiny_model, tiny_tokenizer

from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.core.hf_decoding import HFDecoding
from lm_eval_causal.prompts.hf_stopping import HFStopRule

WORDS = ["\n\n", "Q:", "ab", ".\n", "<think>", "</think>", "Question"]  # tokens of several characters
PIECES = [*WORDS, *"ab.,Q: \né", "Paris", "</s>", "<|endoftext|>", "[/THINK]", "<pad>"]
STOPS = ["\n", "\n\n", "Q:", ".", "ab", "b.", " a", "é", "Question", "</s>", "<|endoftext|>", "text|", "ink>a", ""]


class ScriptedHF(HFLM):
    """Stock `hf`, whose model writes the tokens of `script` until transformers would end it."""

    def _model_generate(self, context, max_length, stop, **_):
        criteria = stop_sequences_criteria(self.tokenizer, stop, context.shape[1], 1)
        ids = context if self.backend == "causal" else torch.tensor([[PAD]])
        self.written = []
        for token in self.script:
            self.written.append(token)
            ids = torch.cat([ids, torch.tensor([[token]])], dim=1)
            if token in self.eos_ids or criteria(ids, None).all():
                break
        return ids


def random_script(rng, tokenizer):
    """A text may be one token or be spelled out, as a model may write it either way."""
    ids = []
    for piece in rng.choices(PIECES, k=rng.randint(1, 12)):
        for part in piece if rng.random() < 0.3 else [piece]:
            ids += tokenizer.encode(part)
    return ids


@pytest.mark.parametrize("name", ["llama", "t5"])
def test_the_end_and_the_response_are_those_of_hf(name):
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens(WORDS)
    tokenizer.add_tokens(["[/THINK]"], special_tokens=True)
    model = tiny_model(name)
    seq2seq = model.config.is_encoder_decoder
    stock = ScriptedHF(model, tokenizer=tokenizer, backend="seq2seq" if seq2seq else "causal")
    codec = codec_of(model, tokenizer)
    ends = [None, "</think>", "[/THINK]", "Q", *tokenizer.convert_tokens_to_ids(["</think>", "[/THINK]"])]
    rng = random.Random(0)
    stopped_early = 0
    for _ in range(600):
        settings = {"until": rng.sample(STOPS, rng.randint(0, 3))}
        stock.think_end_token = rng.choice(ends)
        stock.eos_ids = rng.choice([[EOS], [], [EOS, *tokenizer.encode(",")]])
        stock.script = script = random_script(rng, tokenizer)
        (expected,) = stock.generate_until([Instance("generate_until", {}, ("Why?", settings), 0)], disable_tqdm=True)

        own = Decoding.read(settings, think_end=stock.think_end_token)
        decoding = HFDecoding.combine(own, settings, {"eos_token_id": stock.eos_ids})
        rule = HFStopRule(codec, decoding, start=[PAD] if seq2seq else [], encoder_tokens=4 if seq2seq else 0)
        written = script[: rule.first_end(script)]
        answer = rule.trim(written)
        assert (written, answer.text) == (stock.written, expected), (settings, stock.think_end_token, script)
        assert list(answer.ids) == written[: len(answer.ids)]
        if stock.think_end_token is None:  # nothing past the response is scored
            assert expected.startswith(tokenizer.decode(answer.ids, skip_special_tokens=True))
        stopped_early += len(written) < len(script)
    assert 150 < stopped_early < 450
