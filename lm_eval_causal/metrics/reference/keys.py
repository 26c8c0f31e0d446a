"""Names, ranges and directions of ROUGE-L, chrF and other conventional metrics, stored in `Record.scores`."""

from functools import partial

from lm_eval_causal.core.keys import NON_NEGATIVE, SHARE, Key

_percent = partial(Key, role="reference", higher_is_better=True, bounds=(0, 100))
REFERENCE_KEYS = (
    _percent("rougeL", "ROUGE-L", meaning="The overlap of words with a reference answer, from 0 to 100."),
    _percent("chrf", "chrF", meaning="The overlap of character n-grams with a reference answer, from 0 to 100."),
    Key(
        "ter",
        "TER",
        meaning="The edits that turn the answer into a reference, for each 100 of its words. Lower is better.",
        role="reference",
        higher_is_better=False,
        bounds=NON_NEGATIVE,
    ),
    _percent("em", "EM", meaning="The share of answers that equal a reference, from 0 to 100."),
    _percent("f1", "F1", meaning="The overlap of characters with a reference answer, from 0 to 100."),
    Key("cosine", "Cosine", higher_is_better=True, bounds=(-1, 1)),
    Key("jaccard", "Jaccard", higher_is_better=True, bounds=SHARE),
    Key("topic_js", "Topic-JS", higher_is_better=False, bounds=SHARE),
)
OVERLAP_KEYS = ("rougeL", "chrf", "ter")
CMRC_KEYS = ("em", "f1")
COHERENCE_KEYS = ("cosine", "jaccard", "topic_js")
