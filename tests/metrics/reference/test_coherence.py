import random

import numpy as np
import pytest
import torch
from scipy.spatial.distance import jensenshannon
from transformers import AutoModel, AutoTokenizer, BertConfig, BertModel, BertTokenizer

from lm_eval_causal.core.errors import ModelError
from lm_eval_causal.metrics.reference import topics
from lm_eval_causal.metrics.reference.coherence import Coherence, jensen_shannon_bits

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
    monkeypatch.setattr(topics, "MAX_SOURCES", 10)
    first, second = (topics.TopicModel(rows).mixtures(["goal bank"]) for rows in (SOURCES, SOURCES[::-1] + SOURCES[:5]))
    assert first[0].tolist() == second[0].tolist()


@pytest.mark.parametrize("sources", [[], ["the", "?"]])
def test_sources_without_words(sources, caplog):
    assert topics.TopicModel(sources).mixtures(["goal"]) == [None]
    assert "topic_js is null" in caplog.text


def test_warns_once_of_a_language_that_the_encoder_lacks(encoder, caplog):
    coherence = Coherence(SOURCES, encoder)
    coherence.score("The team. The bank.")
    assert "does not know" not in caplog.text
    for _ in range(2):
        coherence.score("足球。球队。")
    assert caplog.text.count("does not know") == 1


def test_a_model_that_will_not_load(tmp_path):
    with pytest.raises(ModelError, match=r"embedding model.*local folder"):
        Coherence(SOURCES, str(tmp_path))
