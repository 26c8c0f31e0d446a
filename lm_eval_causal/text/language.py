"""Which language a piece of text is in, from py3langid, whose model is part of its package."""

import regex

ENGLISH = "en"

# A bonus on English's log-probability in language detection, as a few words or names can put it this far behind.
_ENGLISH_HEAD_START = 12.0
_SAMPLE_CHARS = 1000

_WORD = regex.compile(r"\p{Han}|[\p{L}\p{M}]+")
_ENGLISH_ONLY_WORDS = frozenset(
    """the and that this these those there with from about into it its she they them you your his their our were been
    would could should does did not which who what when where why how than then because after said""".split()  # noqa: SIM905
)
# English function words that are also common words in other languages, and so are weak evidence of English.
_SHARED_WORDS = frozenset(
    """a an of to in on at by for as or but if so is are was be has have had will can do i he we her my no all up out
    s t""".split()  # noqa: SIM905
)
_MIN_FUNCTION_WORD_SHARE = 0.25  # English prose has about 0.4


def likely_languages(text: str) -> list[str]:
    """Rank the languages of `text` by likelihood, as ISO 639 codes. English leads unless another is clearly ahead."""
    import py3langid

    scores = dict(py3langid.rank(text[:_SAMPLE_CHARS]))
    del scores["zxx"]  # "no linguistic content", as in a table of numbers
    scores[ENGLISH] += _ENGLISH_HEAD_START
    # Text without letters gives every language the same score, so ties go to English too.
    return sorted(scores, key=lambda language: (-scores[language], language != ENGLISH))


def is_english(text: str) -> bool:
    """Whether the text is most likely English."""
    return is_plainly_english(text) or likely_languages(text)[0] == ENGLISH


def is_plainly_english(text: str) -> bool:
    """Whether its function words show the text to be English. Unlike py3langid, this has no model to load."""
    words = _WORD.findall(text[:_SAMPLE_CHARS].lower())
    english_only = [word for word in words if word in _ENGLISH_ONLY_WORDS]
    shared = [word for word in words if word in _SHARED_WORDS]
    return len(english_only) >= 2 and len(english_only) + len(shared) >= _MIN_FUNCTION_WORD_SHARE * len(words)
