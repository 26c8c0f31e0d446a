import itertools
import re

from nltk.stem.porter import PorterStemmer

from lm_eval_causal.metrics.reference.stemmer import stem

ROOTS = "a b y ab by ay sk d ow hop fil tr agr geo ceil sens fizz fall syzyg relat condit adopt contro gener 19 inn out"
SUFFIXES = (
    "s es ies sses ss ed eed ied ing ying ping y ly e l ll at bl iz ational tional enci anci izer bli alli ally entli "
    "eli ousli ization ation ator alism iveness fulness ousness aliti iviti biliti fulli logi logy icate ative alize "
    "iciti ical ful ness al ance ence er ic able ible ant ement ment ent ion sion ou ism ate iti ous ive ize"
)
IRREGULAR = "sky skies dying lying tying news howe proceed exceed succeed innings outings canning cannings"


def differences(words):
    theirs = PorterStemmer()
    return [word for word in words if len(word) > 2 and stem(word) != theirs.stem(word)]


def test_every_rule_equals_nltk():
    endings = ["", "s", "ed", "ing", "ly", "ally", "ness", "e"]
    built = map("".join, itertools.product(["", *ROOTS.split()], ["", *SUFFIXES.split()], endings))
    assert differences([*built, *IRREGULAR.split()]) == []


def test_the_vocabulary_of_real_news_equals_nltk(data_dir):
    text = (data_dir / "cnn_dailymail/test.jsonl").read_text(encoding="utf-8")
    assert differences(set(re.findall("[a-z0-9]+", text.lower()))) == []
