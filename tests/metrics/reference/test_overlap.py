import json
import subprocess
import sys
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer
from sacrebleu.metrics import CHRF, TER

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.metrics.reference.overlap import chrf_score, overlap
from lm_eval_causal.metrics.reference.ter.edits import ter_score

ROUGE = RougeScorer(["rougeL"], use_stemmer=True)
ENGLISH = ["the", "The", "cat", "cats", "running", "runs", "it's", "it’s", "U.S.", "£5m", "3.5", "20ºC", "½", "m²"]
SIGNS = [" ", " ", " ", "\n", "\xa0", ".", ",", "_", "-", "—", "“", "”", "…", "™", "❤️", "&amp;", "'s"]
CHINESE = ["今", "天", "天气", "很好", "。", "，", "1983", "年", "の"]


def texts(pieces):
    return st.lists(st.sampled_from(pieces), max_size=20).map("".join)


def assert_equals_the_libraries(answer, references):
    found = overlap(answer, references)
    assert found.rougeL == pytest.approx(100 * ROUGE.score_multi(references, answer)["rougeL"].fmeasure)
    assert found.chrf == CHRF().sentence_score(answer, references).score
    assert found.ter == TER().sentence_score(answer, references).score


@given(texts(ENGLISH + SIGNS), st.lists(texts(ENGLISH + SIGNS), min_size=1, max_size=3))
def test_english_equals_the_libraries(answer, references):
    assert_equals_the_libraries(answer, references)


def test_real_summaries_equal_the_libraries(data_dir):
    lines = (data_dir / "human_judgments/summeval.jsonl").read_text(encoding="utf-8").splitlines()
    for row in map(json.loads, lines[::200]):
        assert_equals_the_libraries(row["summary"], [row["reference"]])


@given(texts(CHINESE + ENGLISH + SIGNS), st.lists(texts(CHINESE + SIGNS), min_size=1, max_size=3))
def test_chinese_equals_sacrebleu(answer, references):
    found = overlap(answer, references, chinese=True)
    assert found.ter == TER(normalized=True, asian_support=True).sentence_score(answer, references).score
    assert found.chrf == CHRF().sentence_score(answer, references).score


def test_corpus_scores_equal_sacrebleu():
    answers = ["the cat sat on a mat", "", "dogs bark", "a"]
    first, second = ["a cat sat on the mat", "birds sing", "", "ab"], ["the cat", "song", "the dogs bark at night", "b"]
    found = [overlap(answer, references) for answer, *references in zip(answers, first, second, strict=True)]
    chrf, ter = np.sum([one.chrf_stats for one in found], axis=0), np.sum([one.ter_stats for one in found], axis=0)
    assert chrf_score(chrf) == CHRF().corpus_score(answers, [first, second]).score
    assert ter_score(ter) == TER().corpus_score(answers, [first, second]).score


@pytest.mark.parametrize(
    "text",
    ["今天天气很好", "Привет, мир", "مرحبا بالعالم", "สวัสดีชาวโลก", "é à ü", "नमस्ते दुनिया", "안녕 세상", "ひらがな"],
)
def test_every_script_matches_itself(text):
    found = overlap(text, [text])
    assert (found.rougeL, found.chrf, found.ter) == (100, 100, 0)


@pytest.mark.parametrize(
    ("answer", "reference", "expected"),
    [
        ("1983年5月2日出生", "1983年5月2日去世", 75),
        ("ПРИВЕТ мир", "привет дом", 50),
        ("cafe\u0301", "café", 100),
        ("café", "cafè", 0),
        ("दिन", "दान", 0),
        ("แมวกินปลา", "แมวกินข้าว", 200 / 3),
        ("社会", "会社です", 0),
        ("東京", "東京です", 200 / 3),
    ],
)
def test_rouge_tells_words_apart_in_other_scripts(answer, reference, expected):
    assert overlap(answer, [reference]).rougeL == pytest.approx(expected)


def test_the_references_alone_choose_ters_tokenizer():
    assert overlap("今天天气很差", ["今天天气很好"]).ter == pytest.approx(100 / 6)
    assert overlap("今天天气很差", ["今天天气很好"], chinese=False).ter == 100
    assert overlap("今天天气很差", ["Fine."]).ter_stats == (1, 1)
    assert overlap("", ["The capital, which its people call 北京, lies in the north."]).ter_stats == (11, 11)


@pytest.mark.parametrize(
    ("answer", "reference", "words"),
    [
        ("แมวกินปลา", "แมวกินข้าว", 3),
        ("ຂ້ອຍມັກແມວ", "ຂ້ອຍມັກປາ", 3),
        ("ខ្ញុំចូលចិត្តឆ្មា", "ខ្ញុំចូលចិត្តត្រី", 3),
        ("大阪は晴れです。", "東京は晴れです。", 5),
    ],
)
def test_ter_counts_one_changed_word_in_scripts_without_spaces(answer, reference, words):
    assert overlap(answer, [reference]).ter_stats == (1, words)


@pytest.mark.parametrize(
    "text", ["Crème brûlée à côté", "한국어 문장입니다", "Tiếng Việt rất hay", "学生がパンを食べる"]
)
def test_decomposed_text_is_an_exact_match(text):
    found = overlap(unicodedata.normalize("NFD", text), [text])
    assert (found.rougeL, found.chrf, found.ter) == (100, 100, 0)


@pytest.mark.parametrize(
    ("answer", "reference"),
    [
        ("\ufeffThe hos\u00adpi\u200btal \u200eopened.", "The hospital opened."),
        ("ＴＯＫＹＯ ２０２０", "Tokyo 2020"),
        ("ﾊﾟﾝとｺｰﾋｰ", "パンとコーヒー"),
        ("İSTANBUL IŞIK", "istanbul ışık"),
        ("كَتَبَ الوَلَدُ", "كتب الولد"),
    ],
)
def test_another_spelling_of_the_same_words_needs_no_edit(answer, reference):
    found = overlap(answer, [reference])
    assert (found.rougeL, found.ter) == (100, 0)


def test_empty_answer():
    found = overlap("", ["some words"])
    assert (found.rougeL, found.chrf, found.ter) == (0, 0, 100)


@pytest.mark.parametrize("references", [[], "a string"])
def test_references_must_be_a_list(references):
    with pytest.raises(InputError, match="list of one or more"):
        overlap("a", references)


def test_a_very_long_answer():
    found = overlap("go on " * 20_000, ["go on"])
    assert (found.ter_stats, found.rougeL) == ((39_998, 2), pytest.approx(400 / 40_002))


def test_slow_libraries_are_imported_only_when_they_are_needed():
    code = """
import sys
from lm_eval_causal.metrics.reference import cmrc
from lm_eval_causal.metrics.reference import coherence
from lm_eval_causal.metrics.reference import overlap
from lm_eval_causal.text import sentences, words
from lm_eval_causal.stats import correlation, means
sentences.split_sentences("The café opened in May. It was full.")
sentences.split_sentences("Paris.")
words.split_words("“Café” 今天很好")
means.mean([1, 2])
correlation.correlate([1, 2, 3, 4], [1, 3, 2, 4], "spearman")
print(sorted({"icu4py", "nltk", "py3langid", "scipy.stats", "sklearn", "torch", "yasbd"} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"
