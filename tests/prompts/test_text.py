"""Prompts, given answers, endings and display: where text meets token ids."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import BOS, codec_of, tiny_model, tiny_tokenizer
from tokenizers import normalizers
from transformers import AutoTokenizer

from lm_eval_causal import Scorer
from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.core.questions import Question
from lm_eval_causal.prompts.answers import encode_answer
from lm_eval_causal.prompts.stopping import StopRule
from lm_eval_causal.prompts.truncation import fit


def real_codec(name):
    return codec_of(tiny_model("t5" if "t5" in name else "llama"), AutoTokenizer.from_pretrained(name))


@pytest.fixture(scope="module")
def pythia():
    return real_codec("EleutherAI/pythia-70m")


@pytest.mark.parametrize(
    ("prompt", "answer", "written"),
    [
        ("foot", "ball", " ball"),
        ("A:", "  ball", "  ball"),
        ("def f():\n", "    pass", "    pass"),
        ("A: ", "ball", "ball"),
        ("A\n", "ball", "ball"),
        ("答案：", "北京", "北京"),
    ],
)
def test_a_given_answer_is_encoded_alone_with_the_space_the_model_would_write(pythia, prompt, answer, written):
    assert encode_answer(pythia, answer, prompt) == pythia.tokenizer.encode(written)


def test_a_tokenizer_that_adds_a_space_of_its_own_gives_only_one():
    codec = codec_of(tiny_model(), tiny_tokenizer())
    expected = codec.tokenizer.encode(" ball"), codec.tokenizer.encode("ball")
    codec.tokenizer.backend_tokenizer.normalizer = normalizers.Prepend(" ")
    assert (encode_answer(codec, "ball", "A:"), encode_answer(codec, "ball", "A\n")) == expected


@pytest.mark.parametrize("chat", [True, False])
def test_exactly_one_bos(chat):
    codec = codec_of(tiny_model(), tiny_tokenizer(adds_bos=True))
    ids = codec.encode_prompt(codec.chat.render([{"role": "user", "content": "Hi"}]) if chat else "Hi")
    assert (ids[0], ids.count(BOS)) == (BOS, 1)


@pytest.mark.parametrize(
    ("name", "special"),
    [
        ("EleutherAI/pythia-70m", "<|endoftext|>"),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "<|im_end|>"),
        ("google-t5/t5-small", "</s>"),
    ],
)
def test_a_special_tokens_name_is_text_in_a_field_and_a_token_in_the_template(name, special):
    codec = real_codec(name)
    token = codec.tokenizer.convert_tokens_to_ids(special)
    plain, named = (
        fit(codec, Question({"q": q}, lambda f: f"Q {f['q']}{special} A", "q"), None) for q in ("a b", f"a {special} b")
    )
    assert named.ids.count(token) == plain.ids.count(token) > 0
    assert named.text == f"Q a {special} b{special} A"
    assert token not in encode_answer(codec, f"a {special} b", "A:")


def test_an_added_control_token_is_text_in_a_field_though_it_is_not_flagged_special():
    plain = AutoTokenizer.from_pretrained("EleutherAI/pythia-70m")
    extended = AutoTokenizer.from_pretrained("EleutherAI/pythia-70m")
    extended.add_tokens(["<tool_call>", "</tool_call>", "[TOOL]", "<table>", "covid19"])
    codec = codec_of(tiny_model(), extended)
    text = "Use <tool_call>f()</tool_call>,     or [TOOL]."  # the run of spaces is an added token too
    question = Question({"q": [text]}, lambda fields: f"<tool_call>{fields['q'][0]}", "q")
    assert list(fit(codec, question, None).ids) == extended.encode("<tool_call>") + plain.encode(text)
    assert encode_answer(codec, text, "A\n") == plain.encode(text)
    assert encode_answer(codec, "<table>covid19", "A\n") == [len(extended) - 2, len(extended) - 1]
    assert not extended.added_tokens_decoder[len(plain)].special


def test_braces_in_a_question_stay_text():
    scorer, question = Scorer(tiny_model(), tiny_tokenizer()), "{{ x }} {0} {context} \\1"
    (filled,) = scorer.score([question], ["So."], contexts=["{question}"], template="{context}|{{ question }}")
    (by_hand,) = scorer.score(["{question}|" + question], ["So."], chat=False)
    assert filled.logp_with_question_bits == pytest.approx(by_hand.logp_with_question_bits)


@pytest.mark.parametrize("word", ["news ", "龘"])
def test_only_the_body_is_cut(pythia, word):
    fields = {"article": word * 200, "question": "Who won?"}
    prompt = fit(
        pythia, Question(fields, lambda f: f"summarize: {f['article']}\n{f['question']}\nSummary:", "article"), 64
    )
    assert prompt.truncated
    assert 61 <= len(prompt.ids) <= 64
    assert pythia.tokenizer.decode(prompt.ids) == prompt.text
    assert prompt.text.startswith(f"summarize: {word * 10}")
    assert prompt.text.endswith("\nWho won?\nSummary:")


def test_a_prompt_leaves_room_for_its_answer_and_is_counted():
    scorer = Scorer(tiny_model("gpt2", n_positions=64), tiny_tokenizer())
    for answers in (["y" * 20] * 2, None):
        records = scorer.score(["x" * 200, "short"], answers, max_new_tokens=20)
        assert [record.truncated_prompt for record in records] == [True, False]


@pytest.mark.parametrize(
    ("written", "options", "scored", "text"),
    [
        ("\n\n北京\nmore", {"stop": ("\n",)}, "\n\n北京", "北京"),
        ("\n \n", {"stop": ("\n",)}, "", ""),
        ("\nQ: next", {"stop": ("\nQ:",)}, "", ""),
        (" a b</s>c", {}, " a b", " a b"),
        ("a<|endoftext|>c", {"stop": ("<|endoftext|>",)}, "a", "a"),
        ("好。不", {"stop": ("。",)}, "好", "好"),
        (
            "<think>x\ny</think>\n北京\nz",
            {"stop": ("\n",), "think_end": "</think>"},
            "<think>x\ny</think>\n北京",
            "北京",
        ),
        ("x<s>北京", {"think_end": BOS}, "x<s>北京", "北京"),
    ],
)
def test_where_an_answer_ends(written, options, scored, text):
    tokenizer = tiny_tokenizer()
    stop, ids = StopRule(codec_of(tiny_model(), tokenizer), Decoding(**options)), tokenizer.encode(written)
    stopped = next((end for end in range(1, len(ids)) if stop.reached(ids[:end])), len(ids))
    for generated in (ids, ids[:stopped]):
        kept, answer, *_ = stop.trim(generated)
        assert (list(kept), answer.rstrip()) == (tokenizer.encode(scored), text)
    assert stopped < len(ids) or not written.endswith(("more", "next", "c", "不", "z"))


def test_a_token_that_runs_into_the_stop_string_is_not_scored(pythia):
    ids = pythia.tokenizer.encode("Yes). No")
    assert StopRule(pythia, Decoding(stop=(".",))).trim(ids)[:4] == (tuple(ids[:1]), "Yes)", None, None)


@given(st.text("a 龘🙂é\n", max_size=12))
def test_token_texts_are_whole_characters(pythia, text):
    ids = pythia.tokenizer.encode(text)
    texts = pythia.vocabulary.token_texts(ids)
    assert (len(texts), "".join(texts)) == (len(ids), text)
