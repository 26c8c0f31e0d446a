"""Detecting options that refer to other options, such as "all of the above", and so cannot be reordered."""

import re
from collections.abc import Sequence

from lm_eval_causal.grading.phrases import AND, OR

_BY_PLACE = re.compile(
    r"\b(?:all|none|both|neither|any|either|each|one|two|some) (?:of )?(?:the |these )?"
    r"(?:(?:answers|options|choices|statements) )?(?:listed )?"
    r"(?:above|below|preceding|foregoing|previous|following)\b(?! \d| the\b| an?\b)"
    r"|\b(?:all|none|both|neither|any|either|each) of (?:these|them|those|the (?:other|answer|option|choice)s?)\b"
    r"|\b(?:all|none) (?:the |these )?(?:options|answers|choices)\b|\b(?:above|other) (?:options|answers|choices)\b"
    r"|\A\W*(?:both|neither|all)(?: (?:are|is) (?:correct|true|false|wrong|incorrect))?\W*\Z"
    r"|(?:以上|上述|前述)(?:.{0,4}(?:都|均|皆|全)|各项|选项|所有)"
    r"|\A(?:都|全都|两者都|均)不?[是对正]"
    r"|上記の?(?:すべて|全て|いずれ|どれ)"
    r"|(?:위의?|이상) ?(?:모두|모든)|정답 ?없음"
    r"|\b(?:tod[ao]s|ningun[ao]|nenhum[a]?|amb[ao]s) (?:\w+ ){0,3}"
    r"(?:anteriores|acima|est[ao]s\W*\Z|opciones|alternativas)"
    r"|\b(?:toutes?|tous|aucune?) (?:\w+ ){0,3}(?:ci-dessus|précédent|réponses|propositions)"
    r"|\b(?:alle|keine[rs]?) (?:\w+ ){0,2}(?:oben|obigen|genannten|antworten|davon)"
    r"|\b(?:tutte|nessuna) (?:\w+ ){0,2}(?:precedenti|risposte)"
    r"|(?:вс[её]|ни(?:чего| од\w+)) (?:\w+ )?(?:выше)?(?:перечисленн|указанн|вариант|ответ)"
    r"|(?:جميع|كل|لا شيء) (?:ما|مما) (?:سبق|ذكر)|उपरोक्त|उपर्युक्त|इनमें से कोई नहीं|ये सभी",
    re.I,
)


def options_point_at_each_other(options: Sequence[str], labels: Sequence[str] = ()) -> bool:
    """Whether an option refers to others by position ("all of the above") or by label ("both A and B").

    Args:
        options: Their texts.
        labels: Those that the prompt shows. By default they are A, B, C and so on.
    """
    if any(_BY_PLACE.search(option) for option in options):
        return True
    labels = labels or [chr(ord("A") + index) for index in range(min(len(options), 26))]
    label = rf"\(?(?:{'|'.join(map(re.escape, labels))})\)?"
    named = rf"(?:\b(?:options?|choices?|answers?|opci[oó]n(?:es)?|same as) |选项){label}(?![a-z\d])"
    joined = rf"{label}(?:\.?(?: ?,? ?(?:{AND}|{OR}|nor\b|but not\b|ni\b) ?| ){label})+(?![a-z\d])"
    # A list of labels counts only after a word like "both", or as the whole option, so "Vitamins A and B" does not.
    introduced = rf"\b(?:both|neither|either|only|tanto|sowohl) {joined}"
    alone = rf"\A\W*{joined}\.?(?: only| above| (?:are|is|son|sont|sind) (?:both |all )?\w+|[都均皆].{{1,3}})?\W*\Z"
    numbered = all(one.isdecimal() for one in labels)
    pattern = re.compile("|".join([named, introduced, *([] if numbered else [alone])]), re.I)
    return any(pattern.search(option) for option in options)
