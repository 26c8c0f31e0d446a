"""The bundled files keep the design that comparisons between their levels rely on."""

import json
from collections import Counter
from itertools import pairwise, product
from pathlib import Path
from statistics import mean

import pytest

DATA = Path(__file__).parents[2] / "tasks" / "data"
LEVELS = range(1, 6)
QUESTION_SETS = ["difficulty", "length"]


def read(name):
    return [json.loads(line) for line in (DATA / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()]


def questions(name, level):
    return [row["question"] for row in read(f"openended_{name}") if row["level"] == level]


def words(text):
    return len(text.split())


def test_news_has_twenty_distinct_articles():
    rows = read("news_demo")
    assert [row["id"] for row in rows] == [f"news-{number:02}" for number in range(1, 21)]
    assert len({row["article"] for row in rows}) == 20
    for row in rows:
        assert set(row) == {"id", "article", "highlights"}
        assert 180 <= words(row["article"]) <= 380, row["id"]


def test_highlights_are_short_and_not_copied_from_the_article():
    for row in read("news_demo"):
        sentences = row["highlights"].split("\n")
        assert 2 <= len(sentences) <= 3, row["id"]
        for sentence in sentences:
            assert words(sentence) <= 25, sentence
            assert sentence.rstrip(".") not in row["article"]


@pytest.mark.parametrize("name", QUESTION_SETS)
def test_forty_topics_have_one_question_at_each_level(name):
    rows = read(f"openended_{name}")
    topics = {row["topic"] for row in rows}
    assert len(topics) == 40
    assert sorted((row["topic"], row["level"]) for row in rows) == sorted(product(topics, LEVELS))
    for row in rows:
        assert set(row) == {"id", "topic", "level", "question"}
        assert row["id"] == f"{name}-{row['topic']}-{row['level']}"
        assert row["question"].endswith("?"), row["id"]


def test_no_question_appears_twice():
    texts = {text.casefold() for name, level in product(QUESTION_SETS, LEVELS) for text in questions(name, level)}
    assert len(texts) == 400


def test_difficulty_is_not_confounded_with_length():
    levels = [questions("difficulty", level) for level in LEVELS]
    assert all(15 <= words(text) <= 21 for texts in levels for text in texts)
    mean_words = [mean(map(words, texts)) for texts in levels]
    mean_characters = [mean(map(len, texts)) for texts in levels]
    assert max(mean_words) - min(mean_words) <= 0.5
    assert max(mean_characters) / min(mean_characters) <= 1.05


@pytest.mark.parametrize("size", [words, len])
def test_length_rises_with_level_in_every_topic(size):
    rows = sorted(read("openended_length"), key=lambda row: (row["topic"], row["level"]))
    for lower, higher in pairwise(rows):
        if lower["topic"] == higher["topic"]:
            assert size(lower["question"]) < size(higher["question"]), higher["id"]


@pytest.mark.parametrize(("name", "level"), list(product(QUESTION_SETS, LEVELS)))
def test_no_opening_dominates_a_level(name, level):
    """A shared template would let a level's score reflect its phrasing alone."""
    openings = Counter(tuple(text.casefold().split()[:2]) for text in questions(name, level))
    assert len(openings) >= 15
    assert max(openings.values()) <= 10
