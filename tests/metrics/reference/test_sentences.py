import pytest
from hypothesis import given
from hypothesis import strategies as st

from lm_eval_causal.metrics.reference.sentences import split_sentences


@pytest.mark.parametrize(
    "marked",
    [
        "It rained.| Did it?!| Yes",
        "the bill passed .| it takes effect in may .",
        "Dr. Smith paid $3.50 at example.com.| Mrs. Lee didn't.| She left.",
        "J. K. Rowling met John A. Smith in the U.S. Senate on Jan. 5.| He said no.| Fine.",
        "They moved to the U.S.| The rest, e.g. Ann, stayed at Acme Inc. until 5 p.m. on Monday.",
        '"Why?" he asked.| "Because."| She waited... and left.',
        "Steps:|\n1. Mix it.|\n2. Bake it|\n- serve",
        "A line that is\nwrapped.|\r\nA heading|\r\n\r\nand a paragraph",
        "It was 1983.| 20 people came.",
        "今天很好。|他说：“走吧！”|圆周率是3.14，对吗？|对",
        "你好吗?|很好!|谢谢.|再见|\n第二行",
        "यह घर है।| वह पेड़ है।",
    ],
)
def test_splits_at_the_marks(marked):
    assert split_sentences(marked.replace("|", "")) == [part.strip() for part in marked.split("|")]


@pytest.mark.parametrize("text", ["", " \n ", "... !", "." * 100_000, "\n" * 100_000], ids=range(5))
def test_no_words_no_sentences(text):
    assert split_sentences(text) == []


@given(st.text('aB1好.。!" \n'))
def test_no_letter_is_lost(text):
    assert list(filter(str.isalnum, "".join(split_sentences(text)))) == list(filter(str.isalnum, text))
