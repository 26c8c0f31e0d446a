"""The keys of the conventional metrics. Their values are stored in a record's `scores`."""

import math

from lm_eval_causal.metrics.base import Key

REFERENCE_KEYS = (
    Key(
        "rougeL",
        "ROUGE-L",
        meaning="The overlap of words with a reference answer, from 0 to 100.",
        higher_is_better=True,
        bounds=(0, 100),
    ),
    Key("chrf", "chrF", higher_is_better=True, bounds=(0, 100)),
    Key("ter", "TER", higher_is_better=False, bounds=(0, math.inf)),
    Key("em", "EM", higher_is_better=True, bounds=(0, 100)),
    Key("f1", "F1", higher_is_better=True, bounds=(0, 100)),
    Key("cosine", "Cosine", higher_is_better=True, bounds=(-1, 1)),
    Key("jaccard", "Jaccard", higher_is_better=True, bounds=(0, 1)),
    Key("topic_js", "Topic-JS", higher_is_better=False, bounds=(0, 1)),
)
OVERLAP_KEYS = ("rougeL", "chrf", "ter")
CMRC_KEYS = ("em", "f1")
COHERENCE_KEYS = ("cosine", "jaccard", "topic_js")
