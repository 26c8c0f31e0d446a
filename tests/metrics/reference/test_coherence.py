import random

import numpy as np
import pytest
import torch
from scipy.spatial.distance import jensenshannon
from transformers import AutoModel, AutoTokenizer, BertConfig, BertModel, BertTokenizer

from lm_eval_causal.core.errors import ModelError
from lm_eval_causal.metrics.reference import topics
from lm_eval_causal.metrics.reference.coherence import Coherence, default_embedding_model, jensen_shannon_bits
from lm_eval_causal.metrics.reference.embeddings import ENGLISH_MODEL, MULTILINGUAL_MODEL, Embedder

THEMES = [["goal", "match", "team"], ["bank", "loan", "rate"], ["足球", "比赛", "球队"], ["银行", "贷款", "利率"]]
SOURCES = [" ".join(random.Random(seed).choices(theme, k=30)) for theme in THEMES for seed in range(8)]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", "the", *THEMES[0], *THEMES[1]]
    BertTokenizer(vocab={token: number for number, token in enumerate(tokens)}).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    BertModel(BertConfig(vocab_size=len(tokens), max_position_embeddings=32, **sizes)).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def coherence(encoder):
    return Coherence(SOURCES, encoder)


def test_cosine_equals_plain_passes_without_padding(encoder, coherence):
    sentences = ["The team.", "The bank loan rate goal.", "Match."] * 12
    tokenizer, model = AutoTokenizer.from_pretrained(encoder), AutoModel.from_pretrained(encoder)
    vectors = torch.cat([model(**tokenizer(one, return_tensors="pt")).last_hidden_state.mean(1) for one in sentences])
    expected = torch.cosine_similarity(vectors[:-1], vectors[1:]).mean().item()
    assert coherence.score(" ".join(sentences))["cosine"] == pytest.approx(expected, abs=1e-5)


def test_jaccard(coherence):
    assert coherence.score("The team. The goal, the match! Bank.")["jaccard"] == pytest.approx((1 / 4 + 0) / 2)
    assert coherence.score("足球。球队。")["jaccard"] == pytest.approx(1 / 3)
    assert coherence.score("แมวกินปลา\nหมากินข้าว")["jaccard"] == pytest.approx(1 / 5)
    assert coherence.score("会社です。社会です。")["jaccard"] == pytest.approx(1 / 3)


def test_divergence_equals_scipy():
    p, q = np.random.default_rng(0).dirichlet(np.ones(20), 2)
    assert jensen_shannon_bits(p, q) == pytest.approx(jensenshannon(p, q, base=2) ** 2)


@pytest.mark.parametrize(
    ("steady", "drifting"),
    [("Goal team match. Match goal.", "Goal team match. Bank loan."), ("足球比赛。球队比赛。", "足球比赛。银行贷款。")],
)
def test_a_change_of_topic_diverges(coherence, steady, drifting):
    assert coherence.score(steady)["topic_js"] + 0.2 < coherence.score(drifting)["topic_js"] <= 1


def test_a_repeated_overlong_sentence(coherence):
    assert coherence.score(("goal " * 99 + "team. ") * 2) == pytest.approx({"cosine": 1, "jaccard": 1, "topic_js": 0})


@pytest.mark.parametrize("answer", ["", "One sentence."])
def test_fewer_than_two_sentences(coherence, answer):
    assert coherence.score(answer) == {"cosine": None, "jaccard": None, "topic_js": None}


def test_unknown_words_are_not_one_topic(coherence):
    assert coherence.score("Zebras graze. Comets orbit.")["topic_js"] is None


def test_topics_ignore_the_order_and_repeats_of_sources(monkeypatch):
    monkeypatch.setattr(topics, "SAMPLE_SIZE", 10)
    first, second = (topics.TopicModel(rows).mixtures(["goal bank"]) for rows in (SOURCES, SOURCES[::-1] + SOURCES[:5]))
    assert first[0].tolist() == second[0].tolist()


@pytest.mark.parametrize("sources", [[], ["the", "?"]])
def test_sources_without_words(sources, caplog):
    assert topics.TopicModel(sources).mixtures(["goal"]) == [None]
    assert "topic_js is null" in caplog.text


def test_no_cosine_in_a_language_that_the_encoder_lacks(encoder, caplog):
    coherence = Coherence(SOURCES, encoder)
    assert coherence.score("The team. The bank.")["cosine"] is not None
    assert "does not know" not in caplog.text
    for _ in range(2):
        assert coherence.score("足球。球队。")["cosine"] is None
    assert caplog.text.count("cosine is null") == 1


def test_the_english_encoder_gives_no_cosine_in_another_language(encoder, monkeypatch):
    monkeypatch.setattr("lm_eval_causal.metrics.reference.coherence.ENGLISH_MODEL", encoder)
    monkeypatch.setattr(Embedder, "knows_tokens_of", lambda *_: True)
    coherence = Coherence(["The team won the match."])
    assert coherence.score("The team won. The bank closed.")["cosine"] is not None
    assert coherence.score("Die Mannschaft hat gewonnen. Die Bank ist geschlossen.")["cosine"] is None


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("Why does the ferry leave so early?", ENGLISH_MODEL),
        ("为什么渡轮这么早就出发？", MULTILINGUAL_MODEL),
        ("Warum fährt die Fähre so früh ab?", MULTILINGUAL_MODEL),
        ("Почему паром уходит так рано?", MULTILINGUAL_MODEL),
    ],
)
def test_the_default_encoder_knows_the_language_of_the_sources(source, expected):
    assert default_embedding_model([f"{number}: {source}" for number in range(5)]) == expected


def test_the_end_of_an_overlong_sentence_is_read(encoder):
    embedder = Embedder(encoder)
    whole, first, second = embedder.embed(["goal " * 30 + "bank " * 29 + "bank", "goal " * 30, "bank " * 30])
    assert whole == pytest.approx((first + second) / np.linalg.norm(first + second), abs=0.01)
    assert whole != pytest.approx(first, abs=0.05)


def test_topics_are_made_of_real_words():
    thai = topics.TopicModel(["แมวกินปลา", "ธนาคารให้เงิน"])
    assert [mixture is None for mixture in thai.mixtures(["ปลา", "กาแฟ"])] == [False, True]
    japanese = topics.TopicModel(["駅の近くに会社があります"])
    assert [mixture is None for mixture in japanese.mixtures(["駅", "会社", "社会"])] == [False, False, True]


def test_a_model_that_will_not_load(tmp_path):
    with pytest.raises(ModelError, match=r"embedding model.*local folder"):
        Coherence(SOURCES, str(tmp_path))
