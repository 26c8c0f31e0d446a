"""Porter's stemmer in the variant that rouge-score uses, NLTK's. Importing NLTK would add over a second to a run."""

from functools import lru_cache

_IRREGULAR = {"skies": "sky", "dying": "die", "lying": "lie", "tying": "tie"}
_IRREGULAR |= {word: word for word in ("sky", "news", "howe", "proceed", "exceed", "succeed")}
_IRREGULAR |= {word + plural: word for word in ("inning", "outing", "canning") for plural in ("", "s")}

# Steps 2 to 4 of Porter (1980). Where one suffix ends another, the longer comes first.
_COMPOUND = {
    "ational": "ate", "tional": "tion", "enci": "ence", "anci": "ance", "izer": "ize", "bli": "ble", "alli": "al",
    "entli": "ent", "eli": "e", "ousli": "ous", "ization": "ize", "ation": "ate", "ator": "ate", "alism": "al",
    "iveness": "ive", "fulness": "ful", "ousness": "ous", "aliti": "al", "iviti": "ive", "biliti": "ble",
    "fulli": "ful",
}  # fmt: skip
_DERIVED = {"icate": "ic", "ative": "", "alize": "al", "iciti": "ic", "ical": "ic", "ful": "", "ness": ""}
_RESIDUAL = dict.fromkeys(
    ("al", "ance", "ence", "er", "ic", "able", "ible", "ant", "ement", "ment", "ent", "ou", "ism", "ate", "iti", "ous",
     "ive", "ize"),
    "",
)  # fmt: skip


@lru_cache(maxsize=1 << 16)
def stem(word: str) -> str:
    """The stem of a lower-case ASCII word of three letters or more."""
    if word in _IRREGULAR:
        return _IRREGULAR[word]
    word = _strip_tense(_strip_plural(word))
    if word.endswith("y") and len(word) > 2 and _shape(word)[-2] == "c":
        word = word[:-1] + "i"

    if word.endswith("alli") and _measure(word[:-4]) > 0:
        word = word[:-2]
    word = word[:-1] if word.endswith("logi") and _measure(word[:-3]) > 0 else _replace(word, _COMPOUND, 1)
    word = _replace(word, _DERIVED, 1)
    word = _replace(word, {"ion": ""} if word.endswith(("sion", "tion")) else _RESIDUAL, 2)

    if word.endswith("e") and _measure(word[:-1]) > _ends_short(word[:-1]):
        word = word[:-1]
    return word[:-1] if word.endswith("ll") and _measure(word) > 1 else word


def _shape(word: str) -> str:
    """v for each vowel and c for each consonant; y is a vowel after a consonant."""
    kinds = ["v"]
    for letter in word:
        kinds.append("v" if letter in "aeiou" or (letter == "y" and kinds[-1] == "c") else "c")
    return "".join(kinds[1:])


def _measure(word: str) -> int:
    return _shape(word).count("vc")


def _ends_short(word: str) -> bool:
    shape = _shape(word)
    return shape == "vc" or (shape.endswith("cvc") and word[-1] not in "wxy")


def _replace(word: str, suffixes: dict[str, str], least_measure: int) -> str:
    for suffix, replacement in suffixes.items():
        if word.endswith(suffix):
            root = word.removesuffix(suffix)
            return root + replacement if _measure(root) >= least_measure else word
    return word


def _strip_plural(word: str) -> str:
    if word.endswith("sses") or (word.endswith("ies") and len(word) != 4):
        return word[:-2]
    return word if word.endswith("ss") else word.removesuffix("s")


def _strip_tense(word: str) -> str:
    if word.endswith("ied"):
        return word[:-1] if len(word) == 4 else word[:-2]
    if word.endswith("eed"):
        return word[:-1] if _measure(word[:-3]) > 0 else word
    root = word.removesuffix("ed" if word.endswith("ed") else "ing")
    if root == word or "v" not in _shape(root):
        return word
    if root.endswith(("at", "bl", "iz")):
        return root + "e"
    if root[-2:] == root[-1] * 2 and _shape(root)[-1] == "c":
        return root if root[-1] in "lsz" else root[:-1]
    return root + "e" if _measure(root) == 1 and _ends_short(root) else root
