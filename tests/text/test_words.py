import json
import random
import re
import unicodedata
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.tokenize import tokenize

from lm_eval_causal.metrics.copied import share_copied
from lm_eval_causal.text.spelling import comparable_form
from lm_eval_causal.text.words import find_words, is_japanese, split_words

# Words that stay apart in any order.
UNSPACED = {
    "Thai": "แมว กิน โรงเรียน หนังสือ กาแฟ ช้าง ตลาด สำคัญ",
    "Lao": "ແມວ ຕະຫຼາດ ໂຮງຮຽນ ກາເຟ ຊ້າງ ສຳຄັນ",
    "Khmer": "ឆ្មា សៀវភៅ កាហ្វេ ដំរី ខ្ញុំ",
    "Burmese": "ကြောင် စာအုပ် ကော်ဖီ ကျွန်တော်",
    "Japanese": "学校 コーヒー 新聞 テレビ 病院 ありがとう",
}
SPACED = {
    "French": "crème brûlée déjà naïve où",
    "Vietnamese": "tiếng việt người đường",
    "Russian": "ёлка йод музей вход",
    "Korean": "한국어 학교 갑니다 책",
    "Hindi": "क़लम हिन्दी किताब पढ़ना",
    "Bengali": "বাংলা কোথায় নৌকা",
    "Tamil": "தமிழ் கோயில் வீடு",
    "Arabic": "أحمد كتب إلى آخر",
    "Hebrew": "שלום ספר בית",
    "Greek": "οδός μουσείο προϊόν",
}
INVISIBLE = "\u00ad\u200b\u200c\u200d\u2060\ufeff\u200e\ufe0f"


def generated_texts(language, count=40):
    """Pairs of a text and the words that it was made of."""
    rng = random.Random(language)
    vocabulary = (UNSPACED | SPACED)[language].split()
    separator = "" if language in UNSPACED else " "
    for _ in range(count):
        words = rng.sample(vocabulary, rng.randint(1, len(vocabulary)))
        yield separator.join(words), words


@pytest.mark.parametrize("language", UNSPACED | SPACED)
def test_finds_the_words_that_a_text_was_made_of(language):
    for text, words in generated_texts(language):
        text = f"😀𝄞 «{text}»."  # characters outside the BMP would shift offsets that count UTF-16 units
        found = find_words(text, japanese=language == "Japanese")
        assert [text[word.start : word.end] for word in found] == words


@pytest.mark.parametrize("language", UNSPACED | SPACED)
def test_the_unicode_form_changes_no_word(language):
    rng = random.Random(0)
    for text, _ in generated_texts(language):
        expected = split_words(text)
        for form in ("NFC", "NFD", "NFKC", "NFKD"):
            variant = unicodedata.normalize(form, text)
            variant = "".join(letter + rng.choice(["", "", rng.choice(INVISIBLE)]) for letter in variant)
            found = find_words(variant)
            assert [word.form for word in found] == expected
            assert [comparable_form(variant[word.start : word.end]) for word in found] == expected


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("ＧＰＵ１２ ﬁne 𝐛𝐨𝐥𝐝", "gpu12 fine bold"),
        ("ｺｰﾋｰとﾊﾟﾝ", "コーヒーとパン"),
        ("⼈⼝", "人口"),
        ("İSTANBUL IŞIK", "istanbul ışık"),
        ("ΟΔΟΣ ΜΟΥΣΕΙΟ", "οδός μουσείο"),
        ("STRASSE", "Straße"),
        ("Москва́", "москва"),
        ("كَتَبَ الــولدُ ١٩٨٣", "كتب الولد 1983"),
        ("ﻛﺘﺐ", "كتب"),
        ("שָׁלוֹם", "שלום"),
        ("می\u200cروم", "میروم"),
        ("क्\u200dषमा ශ්\u200dරී", "क्षमा ශ්රී"),
        ("ปี๒๕๖๐", "ปี 2560"),
    ],
)
def test_spellings_of_the_same_words(first, second):
    assert split_words(first) == split_words(second) != []


@pytest.mark.parametrize(
    ("first", "second"), [("café", "cafè"), ("мой", "мои"), ("दिन", "दान"), ("ข้าว", "ข่าว"), ("パン", "バン")]
)
def test_marks_that_make_another_word_count(first, second):
    assert split_words(first) != split_words(second)


@given(st.text() | st.text("aé\u0301 ก\u0e4dาำຫນﾊﾟー東の𠮷\u200b\u00ad\ud800.1"), st.booleans())
def test_spans_lie_in_order_and_cover_every_letter(text, japanese):
    words = find_words(text, japanese)
    assert all(first.end <= second.start for first, second in pairwise(words))
    assert all(word.form == comparable_form(text[word.start : word.end]) != "" for word in words)
    covered = {place for word in words for place in range(word.start, word.end)}
    assert all(place in covered for place, letter in enumerate(text) if letter in "aéกาำຫນﾊー東の𠮷1")


@given(st.text("aB3 _-'’.,“”—½²™º\n"))
def test_english_words_are_those_of_rouge_score(text):
    assert split_words(text) == [word.form for word in find_words(text)] == tokenize(text, None)


def test_chinese_counts_characters_although_it_quotes_japanese():
    text = "这部动画的日文名字是ナルト，在中国也有很多观众喜欢。"
    assert not is_japanese(text)
    assert split_words(text) == [*"这部动画的日文名字是", "ナルト", *"在中国也有很多观众喜欢"]


def test_real_chinese_passages_count_each_character(data_dir):
    with (data_dir / "cmrc2018/validation.jsonl").open(encoding="utf-8") as lines:
        passages = {json.loads(line)["context"] for line in lines}
    han = re.compile("[\u4e00-\u9fff]")
    for passage in sorted(passages)[::8]:
        assert [word for word in split_words(passage) if han.search(word)] == han.findall(passage)


def test_unrelated_thai_is_not_copied():
    passage = "เรือข้ามฟากออกจากท่าเวลาเจ็ดโมงเช้าทุกวัน และกลับมาในตอนเย็น นักเรียนยืมหนังสือได้ครั้งละห้าเล่ม"
    assert share_copied("พ่อซื้อเรือนไม้หลังเล็กจากโรงเรียนเก่าในเมือง", [passage]) == 0
    assert share_copied("นักเรียนยืมหนังสือได้", [passage]) == 1
