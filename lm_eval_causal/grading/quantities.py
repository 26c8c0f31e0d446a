"""Parsing a number or an expression at a given offset in a response, and normalising it."""

import re
import unicodedata

from lm_eval_causal.core.answer_forms import SEVERAL, Stated
from lm_eval_causal.grading.phrases import AND, OR, language_of

LONGEST = 400  # the most characters to read as one answer

_FUNCTIONS = "sqrt|pi|sin|cos|tan|log|ln|exp"
_NUMBER = r"\d+(?:[.,]\d+)*"
_LEAD = re.compile(
    r"(?:[\s:：*_`\"'“≈~€£¥₹]|\\approx"
    r"|(?:approximately|about|roughly|exactly|therefore|equal to|simply)\b|大?约){0,24}",
    re.I,
)
_DELIMITED = re.compile(r"\$\$(.+?)\$\$|\$((?:\\\$|[^$\n])+?)\$(?!\d)|\\{1,2}\((.+?)\\{1,2}\)|\\\[(.+?)\\\]", re.S)
# Matches a mathematical expression without $...$ delimiters, up to the first ordinary word.
_RUN = re.compile(
    rf"(?:{_NUMBER}|\.\d+|\\+(?:text|mathrm)\{{[^{{}}]*\}}|\\+[a-zA-Z]+|\\+[$%,! ]|(?:{_FUNCTIONS})(?![a-z])"
    r"|(?<![a-zA-Z'])[a-zA-Z](?![a-zA-Z'’]| [a-zA-Z]{2})|(?<=\d)[a-z](?![a-zA-Z])|(?<=[\d)}])[a-z]{2}(?=[ ]?[-+^=])"
    r"|<(?![/|a-z]{2})|[-+−*×·/÷^_=>≤≥≈(){}\[\]$%°√π∞²³½¼¾ ]|[,:](?= ?[-\d(\\])|(?<=\d)!(?=[ ]?[-+*/=)]))+"
)
_SECOND_VALUE = re.compile(
    rf"[*$]*(?: ?[^\W\d]{{1,12}})?,? ?\(?(?:{OR}|(?![,，;/]){AND}) ?(?:maybe |possibly |perhaps )?"
    r"[*$\\(]*(?:boxed|-?\d)"
    r"|(?: to|[–~]) ?\$?\d"
)
_MULTIPLIER = re.compile(r"[*$]* ?(?:hundred|thousand|[mb]illion|mill[oó]n|dozen|[百千万萬亿億])")
_SUM_GOES_ON = re.compile(r"(?: [^\W\d]{1,15}(?:/\w{1,15})?){1,3}\)? [-+*×x/=] \(?\$?\d")  # "43 cakes * $3 = $129"
_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
_SPELLED = re.compile(rf"({'|'.join(_WORDS)})(?=[*\"]*(?:\.|\n|\Z))", re.I)
_IN_PROSE = re.compile(rf"(?:(?<![\w)])-\$?)?(?<![a-zA-Z\d.]){_NUMBER}(?:/\d+)?")
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\\\\(?=[a-zA-Z]{2}|[$%])", r"\\"),  # as JSON escapes it
        (r"(?<=[\d}])(?:\\?[ ,;]|~)*\\(?:text|mathrm|mbox)\{[^{}\d]*\}(?:\^\{?\d\}?)?\s*\Z", ""),  # a unit
        (r"\\(?:text|textbf|mathbf|mathrm)\{([^{}a-zA-Z]*)\}", r"\1"),
        (r"\\(?:left|right|displaystyle)(?![a-z])|\\!|\\?[$%]|[€£¥₹°]|\^\{?\\circ\}?", ""),
        (r"(?<!\\)\\[,; ]", " "),
        (r"\{,\}", ","),
        (r"\\[dt]frac", r"\\frac"),
        (r"\\frac(\d)(\d)", r"\\frac{\1}{\2}"),
        (r"(?<![\d.])(\d+) (\d+)/(\d+)", r"\1\\frac{\2}{\3}"),
        (r"\A\s*(-?)\\frac\{(-?\d+)\}\{(\d+)\}\s*\Z", r"\1\2/\3"),
        (r"(?<=\d) (?=\d{3}(?!\d))", ""),
        (rf"(?<![\\a-z])({_FUNCTIONS})(?![a-z])", r"\\\1"),
        (r"\\sqrt ?(?:\(([^()]*)\)|(\d+))", r"\\sqrt{\1\2}"),
        (r"\^(?:\(([^()]*)\)|(-?\d+))", r"^{\1\2}"),
        (
            r"(\\[a-zA-Z]++)\s+(?=[a-zA-Z])|(\d)\s+(?=\d)|\s+",
            lambda match: f"{match[match.lastindex]} " if match.lastindex else "",
        ),
        (
            r"\A(?:[a-zA-Z]|[^a-zA-Z=]*(?:\\[a-z]+[^a-zA-Z=]*)*)(?:=[^=,]*)*=(?=(?:[^=a-zA-Z\\]|\\[a-z]*+)*\Z)",
            "",
        ),  # "x = 5", "2 + 3 = 5"
    )
]
_SYMBOLS = str.maketrans(
    {
        "−": "-",
        "×": "*",
        "·": "*",
        "÷": "/",
        "≈": "=",
        "√": r"\sqrt ",
        "π": r"\pi ",
        "∞": r"\infty ",
        "²": "^2",
        "³": "^3",
    }
    | {"½": " 1/2", "¼": " 1/4", "¾": " 3/4"}
)
_PLAIN = re.compile(r"([-+]?)(\d*)(?:\.(\d+))?")


def canonical(raw: str, context: str = "") -> str:
    """Strip units, markup and separators from a number or expression. The language of `context` decides whether the
    point in 1.234 is a decimal point or a thousands separator.
    """
    text = raw
    if not (text.isascii() and text.isdigit()):
        text = unicodedata.normalize("NFKC", text.translate(_SYMBOLS)).strip().rstrip(".")
        text = re.sub(r"\d", lambda digit: str(int(digit[0])), text)
        is_list = ", " in text
        for pattern, replacement in _REWRITES:
            text = pattern.sub(replacement, text)
        is_european = re.fullmatch(r"-?(?:[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?|\d+,\d{1,2}|0,\d+)", text)
        if is_european and not is_list and context and language_of(context).decimal_comma:
            text = text.replace(".", "").replace(",", ".")
        elif not is_list and re.fullmatch(r"-?\d{1,3}(?:,\d{3})+(?:\.\d+)?", text):
            text = text.replace(",", "")
    if (plain := _PLAIN.fullmatch(text)) and (plain[2] or plain[3]):
        digits = f"{plain[2].lstrip('0') or '0'}.{plain[3] or ''}".rstrip("0").rstrip(".")
        return f"-{digits}" if plain[1] == "-" and digits != "0" else digits
    return text


def is_mathematics(text: str) -> bool:
    """Whether a text is a number or an expression, as opposed to words, code, a date or a row of digits."""
    bare = re.sub(rf"\\(?:text|mbox|begin|end)\{{[^{{}}]*\}}|\\[a-zA-Z]+|{_FUNCTIONS}", "", text)
    is_other = re.search(r"[^\W\d_]{3}|[\u3040-\u9fff'\"#]|\d+([-/])\d+\1\d|(?<![_^])\d \d{1,2}(?![\d/])", bare)
    return len(text) <= LONGEST and not is_other and bool(re.search(r"\d|\\pi|\\infty|[π∞½¼¾]|\w ?[-+^] ?\w", text))


def braced(text: str, start: int) -> tuple[int, int] | None:
    """Find the content of the braces that open at `start`."""
    depth = 0
    for brace in re.finditer(r"[{}]", text[start : start + LONGEST]) if text.startswith("{", start) else ():
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return start + 1, start + brace.start()
    return None


def number_at(text: str, start: int) -> Stated | None:
    """Read the number or expression that follows `start`, after any markup."""
    limit = start + LONGEST
    span = braced(text, start)
    if span:
        if re.search(r"\d.{0,9}\bor\b", text[slice(*span)]):
            return SEVERAL
        end = span[1] + 1
    else:
        start = lead.end() if (lead := _LEAD.match(text, start)) else start
        if spelled := _SPELLED.match(text, start):
            return Stated(str(_WORDS.index(spelled[1].lower())), spelled.span())
        match = _DELIMITED.match(text, start, limit)
        if match and is_mathematics(match[match.lastindex or 0]):
            span, end = match.span(match.lastindex or 0), match.end()
        elif (match := _RUN.match(text, start, limit)) and match.end() < limit:
            run = re.split(r"\*\*(?!\d)|(?<=\d) \((?!.*\).*=)", match[0])[0].rstrip(" (*_$/")  # up to a remark
            span, end = (start, start + len(run)), start + len(run)
        else:
            return None
    raw = text[slice(*span)]
    if "\\boxed" in raw or not is_mathematics(raw) or raw.rstrip()[-1] in "-+=^" or _MULTIPLIER.match(text, end):
        return None
    if _SUM_GOES_ON.match(text, end) or sum(map(raw.count, "([")) != sum(map(raw.count, ")]")):
        return None
    if _SECOND_VALUE.match(text, end):
        return SEVERAL
    value = canonical(raw, text[max(start - LONGEST, 0) : limit])
    return Stated(value, span) if value else None


def number_in(text: str, start: int, end: int, question: str) -> Stated | None:
    """Parse a sentence's result: its bold number, what follows its last "=", or its only number not in `question`."""
    bold = list(re.compile(r"\*\*[^*\d]{0,3}\d[^*]*\*\*").finditer(text, start, end))
    if len(bold) == 1:
        start, end = bold[0].span()
    start = max(start, text.rfind("=", start, end) + 1)
    sentence = text[start:end]
    if re.search(r"\\[a-zA-Z]{2}|[\^√π]|\d[a-z]\b|\d ?[-+*×:] ?\$?\d", sentence):
        spans = [match.start() for match in _DELIMITED.finditer(text, start, end)]
        return number_at(text, spans[0]) if len(spans) == 1 else None
    numbers = list(_IN_PROSE.finditer(text, start, end))
    if any(_SECOND_VALUE.match(text, number.end()) for number in numbers):
        return None
    if len(numbers) > 1:
        given = set(_IN_PROSE.findall(question))
        numbers = [number for number in numbers if number[0] not in given]
    if len(numbers) != 1 or _MULTIPLIER.match(text, numbers[0].end()):
        return None
    return Stated(canonical(numbers[0][0], text[max(start - LONGEST, 0) : end]), numbers[0].span())
