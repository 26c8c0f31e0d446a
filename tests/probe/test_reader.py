import math
from contextlib import ExitStack

import pytest
import torch
from tiny import BOS, tiny_model, tiny_tokenizer

from lm_eval_causal.backends.hf.backend import TransformersBackend
from lm_eval_causal.core.errors import InputError, ModelError
from lm_eval_causal.probe.cladder.items import ProbeItem
from lm_eval_causal.probe.cladder.reader import Reader
from lm_eval_causal.probe.cladder.wording import BinaryQuestion
from lm_eval_causal.scoring.model import LanguageModel

RUNNING = ExitStack()


@pytest.fixture(autouse=True)
def _stop_the_back_ends():
    with RUNNING:
        yield


def reader_of(tokenizer, model=None, **options):
    model = model or tiny_model()
    backend = TransformersBackend(model, tokenizer)
    RUNNING.enter_context(backend.running())
    return Reader(LanguageModel(backend, tokenizer), **options)


def item(text):
    return ProbeItem("one", "test", "group", text, True)


def test_the_output_adds_up_each_answers_spellings():
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens(["Yes", " Yes", "yes", "No", " no"])
    model = tiny_model(vocab_size=len(tokenizer))
    reader = reader_of(tokenizer, model)
    found = reader.read(reader.prompts([item("Is it?")]), "")
    with torch.no_grad():
        p = model(torch.tensor([tokenizer.encode("Is it?\nAnswer:")])).logits[0, -1].softmax(-1)
    yes, no = p[260:263].sum().item(), p[263:].sum().item()
    assert found.margin[0] == pytest.approx(math.log(yes / no), abs=1e-4)
    assert found.mass[0] == pytest.approx(yes + no, rel=1e-4)
    assert found.entropy_bits[0] == pytest.approx(-(p * p.log2()).sum().item(), abs=1e-4)


def test_answers_of_several_tokens_are_compared_by_their_first_with_a_notice(caplog):
    tokenizer = tiny_tokenizer()
    (prompt,) = reader_of(tokenizer).prompts([item("Is it?")])
    assert [tokenizer.decode(tokens) for tokens in prompt.answers] == ["Yy", "Nn"]
    assert "first tokens are compared" in caplog.text


def test_two_names_are_compared_where_they_first_differ():
    tokenizer = tiny_tokenizer()
    question = BinaryQuestion("Which?", ("the cat", "the cow"), lead="It is")
    (prompt,) = reader_of(tokenizer).prompts([item("")], [question])
    assert tokenizer.decode(prompt.ids) == "Which?\nAnswer: It is the c"
    assert [tokenizer.decode(tokens) for tokens in prompt.answers] == ["a", "o"]


def test_a_chat_prompt_has_one_bos_and_keeps_the_users_text_as_text():
    tokenizer, text = tiny_tokenizer(adds_bos=True), "{{ x }} {0} <s> <|endoftext|>"
    (prompt,) = reader_of(tokenizer, chat=True).prompts([item(text)])
    assert prompt.ids.count(BOS) == 1
    assert tokenizer.decode(prompt.ids, skip_special_tokens=True) == f"[user]{text}[assistant]\n"


def test_a_missing_chat_template_is_refused():
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = None
    with pytest.raises(InputError, match="no chat template"):
        reader_of(tokenizer, chat=True).describe()


def test_a_prompt_that_does_not_fit_is_refused():
    with pytest.raises(InputError, match=r"'one' takes 2,008 tokens, and the model takes 1,024"):
        reader_of(tiny_tokenizer()).prompts([item("x" * 2000)])


def test_a_nan_names_the_item():
    model = tiny_model()
    model.lm_head.weight.data[7, 0] = math.nan
    reader = reader_of(tiny_tokenizer(), model)
    with pytest.raises(ModelError, match=r"item 'one'.*float32"):
        reader.read(reader.prompts([item("Is it?")]), "")
