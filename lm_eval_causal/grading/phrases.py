"""The phrases with which models state and correct answers. Patterns are matched against lowercased text."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from lm_eval_causal.text.language import ENGLISH, is_plainly_english, likely_languages


class Language(NamedTuple):
    """One language's phrases for stating a final answer, such as "The answer is", and its decimal separator.

    Attributes:
        cue: What the `forced` check appends.
        statement: A pattern for the words that stand directly before a final answer.
        decimal_comma: Whether 1.234,5 is how it writes 1,234.5.
    """

    cue: str
    statement: str
    decimal_comma: bool = False


_COLON = r"[*_\"' ]{0,3}[:：]"
_IS = r"(?:is|would be|should be|must be|will be)\b"
LANGUAGES = {
    ENGLISH: Language(
        "The answer is",
        rf"answer(?:{_COLON}|(?: to (?:the|this|your) \w{{1,12}}| here| choice| option)?,? {_IS})"
        rf"|(?:correct|best) (?:option|choice)(?:{_COLON}| {_IS})",
    ),
    "zh": Language(
        "答案是",
        rf"(?:答案|正确选项|正確選項)(?:应该|應該|应|就)?(?:[是为為选選]|{_COLON})|[故应應]该?[选選]择?|答[:：]",
    ),
    "ja": Language("答えは", rf"(?:答え|正解)(?:は|{_COLON})"),
    "es": Language("La respuesta es", rf"respuesta(?: correcta| final)?(?: es\b|{_COLON})|opción correcta es\b", True),
    "fr": Language("La réponse est", rf"réponse(?: correcte| finale)?(?: est\b|{_COLON})", True),
    "de": Language("Die Antwort lautet", rf"antwort(?: ist\b| lautet\b|{_COLON})", True),
    "ru": Language("Ответ:", rf"ответ(?: [—–]|{_COLON})", True),
}
_FOREIGN_STATEMENTS = {code: re.compile(one.statement) for code, one in LANGUAGES.items() if code != ENGLISH}


def any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    """Compile one regex that matches any of `patterns`."""
    return re.compile("|".join(patterns))


STATEMENT = any_of([r"\\boxed", r"\\fbox", "####", "<answer>", *(one.statement for one in LANGUAGES.values())])
# Weak answer phrases such as "I would choose", which an explicit phrase such as "the answer is" overrides.
PREFERENCE = re.compile(
    rf"(?:closest|nearest|best|most|correct|answer that|option that|choice that) [^.\n]{{0,120}}?\b{_IS}"
    r"|which is(?= \(\w\)| option)|closest to(?= option)"
    r"|corresponds? to(?= option| choice| answer)|matches(?= option| choice)"
    r"|i (?:would |will )?(?:choose|pick|select|go with)\b|[选選][择擇]?"
)
HYPOTHETICAL = re.compile(
    r"(?:\b(?:if|whether|unless|suppose|assume|assuming|not|maybe|perhaps|si|wenn|если)\b(?: that)?(?: \w+){0,2} "
    r"|(?:incorrect|wrong|tempting|mauvaise|falsche|least|less) |\bin"
    r"|如果|假设|假如|若|[不别][能要应该可会]{0,2}|错误的?)\Z"
)
RETRACTION = re.compile(
    r"wait[,.!]? no|(?:that|this)(?: is|'s| was) (?:wrong|incorrect|not (?:right|correct))|made (?:a mistake|an error)"
    r"|不对|我算错|eso es incorrecto|c'est faux|das ist falsch|это неверно"
)
CORRECTION = any_of(
    [
        RETRACTION.pattern,
        r"\b(?:wait|actually|however|but|sorry|oops|apolog|mistake|correction|instead|rather|second thought|no[,.!]"
        r"|re-?(?:check|calc|consider|evalu|examin|read|think|vis)|double-check|hold on|i mean)",
        "等等|但是|更正|纠正|抱歉|重新|其实|实际上|いや|訂正|espera|perdón|en realidad|attendez|en fait|pardon",
        "moment|warte|korrektur|eigentlich|подождите|на самом деле",
    ]
)
CONCLUSION = re.compile(
    r"\b(?:so|therefore|thus|hence|in total|altogether|tanto|entonces|así que|donc|ainsi|also"
    r"|daher|somit|итак|значит)\b"
    r"|因此|所以|综上|故|よって|したがって"
)
NEGATION = re.compile(
    r"\b(?:not|no|none|neither|cannot|incorrect|wrong|false|except|eliminat\w+|rules? out|if|pas|nicht|не)\b"
    r"|n't|[不错錯没]"
)
OR = r"(?:(?:or|o|ou|oder|или)\b|或者?是?|还是|または)"
AND = r"(?:(?:and|y|et|und|и)\b|[和与及、,，;&/])"


def lowered(text: str) -> str:
    """Lowercase a text, keeping every character at its offset."""
    return text.replace("İ", "i").lower()


def language_of(text: str) -> Language:
    """Detect a text's language from a phrase like "the answer is", or else its words. English is the fallback."""
    low = lowered(text)
    for code, statement in _FOREIGN_STATEMENTS.items():
        if statement.search(low):
            return LANGUAGES[code]
    code = ENGLISH if is_plainly_english(text) else likely_languages(text)[0]
    return LANGUAGES.get("zh" if code in ("wuu", "yue") else code, LANGUAGES[ENGLISH])
