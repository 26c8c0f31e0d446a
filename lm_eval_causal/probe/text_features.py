"""Surface features of a prompt and its options: what even an untrained network's hidden states would reflect."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations, pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from lm_eval_causal.text.words import split_words

Sparse: TypeAlias = sparse.csr_matrix

_COUNT_STEPS = (2, 3, 4, 5, 6, 8, 11, 16)  # "occurs at least this often" is a feature
_LENGTH_STEPS = 16  # a length becomes one binary feature for each of this many quantiles
_EDGE = 12  # this many words and characters at each end of a text get a feature for their exact position
_INTERACTING_WORDS = 20  # each pair among this many of the most variable words is a feature
_FREQUENCIES = 48  # this many of the most variable words, and characters, get a relative-frequency feature
_RAREST_DETAIL = 0.01  # the share of the prompts that a feature has to occur in, unless it is a single word
_FEWEST_ROWS = 5  # an option's text or word needs this many rows to be crossed with prompt features
_MOST_PRODUCTS = 2_000_000  # the most nonzero entries in the option × prompt features, not counting the labels'


class TextItem(NamedTuple):
    """A multiple-choice item's texts, as input to the baseline classifier that uses no language model.

    Attributes:
        document: Its own passage and question.
        prompt: All that the model reads, with any description and few-shot examples.
        labels: What is scored for each option: its text, or a letter.
        options: The text of each option.
    """

    document: str
    prompt: str
    labels: Sequence[str]
    options: Sequence[str]


def feature_blocks(items: Sequence[TextItem]) -> list[Sparse]:
    """Build the feature matrices, with a row for each option of each item. The right answers are not used.

    The first two describe the option. The others cross prompt features with a label, an option's text or its words.
    """
    documents = [_words(item.document) for item in items]
    item_of_row = np.repeat(np.arange(len(items)), [len(item.options) for item in items])
    described = (row for item, words in zip(items, documents, strict=True) for row in _option_features(item, words))
    spelled = (_character_ngrams(f" {option} ") for item in items for option in item.options)

    word_counts = _counts(documents)
    character_counts = _counts(item.document for item in items)
    lengths = np.array(
        [
            (len(item.document), len(item.document.encode(errors="replace")), len(item.prompt), len(words))
            for item, words in zip(items, documents, strict=True)
        ]
    )
    details = _counts(map(_prompt_features, items, documents), max(2, int(_RAREST_DETAIL * len(items))))
    present = _joined([word_counts.sign(), details])
    present = present[:, present.getnnz(axis=0) < len(items)]  # a feature that every item has comes from the template
    discrete = _joined([present, _length_steps(lengths), _interactions(word_counts)])
    numbers = np.column_stack([lengths, _frequencies(word_counts), _frequencies(character_counts)])
    continuous = _joined([_standardised(numbers), np.ones((len(items), 1))])

    keys = _option_keys(items, np.diff(discrete.indptr)[item_of_row])
    products = [_products(features, item_of_row, keys) for features in (discrete, continuous)]
    return [_tf_idf(_counts(described)), _tf_idf(_counts(spelled)), *products]


def _words(text: str) -> list[str]:
    return split_words(text, japanese=False)  # so that all the items are split alike


def _character_ngrams(text: str) -> set[str]:
    return {text[start : start + size] for size in (1, 2, 3) for start in range(len(text) - size + 1)}


def _word_ngrams(words: Sequence[str]) -> set[str]:
    triples = zip(words, words[1:], words[2:], strict=False)
    return {f"words:{' '.join(ngram)}" for ngram in (*pairwise(words), *triples)}


def _edges(name: str, units: Sequence[str], count: int) -> Iterator[str]:
    for place in range(min(count, len(units))):
        yield f"first {name} {place}:{units[place]}"
        yield f"last {name} {place}:{units[-1 - place]}"


def _at_least(name: str, count: float) -> list[str]:
    return [f"{step} of:{name}" for step in _COUNT_STEPS if count >= step]


def _prompt_features(item: TextItem, words: Sequence[str]) -> set[str]:
    """List a prompt's word and character n-grams, and features for their counts and positions."""
    features = _word_ngrams(words) | _character_ngrams(item.document)
    features.update(_edges("word", words, _EDGE), _edges("character", item.document, _EDGE))
    features.update(f"third {3 * place // len(words)}:{word}" for place, word in enumerate(words))
    for unit, count in (Counter(words) | Counter(item.document)).items():
        if count > 1:
            features.update(_at_least(unit, count))
    features.update(_at_least("repeated words", 1 + len(words) - len(set(words))))
    features.update(f"elsewhere:{word}" for word in set(_words(item.prompt)).difference(words))
    return features


def _option_features(item: TextItem, document_words: Sequence[str]) -> Iterator[set[str]]:
    """Yield each option's features: its words, its length, and how it compares with other options and the document."""
    asked = set(document_words)
    document = item.document.casefold()
    by_option = [_words(option) for option in item.options]
    shared = Counter(word for words in by_option for word in set(words))
    measures = [
        {
            "length": len(option),
            "words": len(words),
            "overlap": len(asked.intersection(words)),
            "share of overlap": 4 * len(asked.intersection(words)) / max(len(set(words)), 1),
            "likeness": sum(shared[word] - 1 for word in words) / max(len(words), 1),
            "mentions": document.count(option.strip().casefold()),
            "first mention": document.find(option.strip().casefold()),
            "last mention": document.rfind(option.strip().casefold()),
        }
        for option, words in zip(item.options, by_option, strict=True)
    ]
    for option, words, own in zip(item.options, by_option, measures, strict=True):
        features = _word_ngrams(words) | {*words, *_edges("word", words, 1), *_edges("character", option, 1)}
        for name, value in own.items():
            features.add(f"{name} below:{sum(other[name] > value for other in measures)}")
            features.add(f"{name} above:{sum(other[name] < value for other in measures)}")
        features.update(_at_least("words", own["words"]), _at_least("overlap", 1 + own["overlap"]))
        yield features


def _counts(rows: Iterable[Iterable[str]], fewest_rows: int = 2) -> Sparse:
    """Count each row's feature names in a sparse matrix, keeping those in at least `fewest_rows` rows, sorted by name.
    An extra all-zero column keeps the matrix from being empty.
    """
    column_of: dict[str, int] = {}
    by_row = [np.array([column_of.setdefault(name, len(column_of)) for name in row], dtype=np.int32) for row in rows]
    starts = np.cumsum([0, *map(len, by_row)])
    entries = np.ones(starts[-1], dtype=np.float32), np.concatenate(by_row), starts
    counts = Sparse(entries, shape=(len(by_row), len(column_of) + 1))
    counts.sum_duplicates()
    is_common = (counts.getnnz(axis=0) >= fewest_rows).tolist()
    names = sorted(name for name, column in column_of.items() if is_common[column])
    return counts[:, [*(column_of[name] for name in names), len(column_of)]].sorted_indices()


def _joined(blocks: Sequence[Sparse | np.ndarray]) -> Sparse:
    return sparse.hstack([Sparse(block, dtype=np.float32) for block in blocks], format="csr")


def _tf_idf(counts: Sparse) -> Sparse:
    rarity = 1 + np.log((1 + counts.shape[0]) / (1 + counts.getnnz(axis=0)))
    return normalize(counts @ sparse.diags(rarity.astype(np.float32)))


def _length_steps(lengths: np.ndarray) -> np.ndarray:
    steps = np.quantile(lengths, np.arange(1, _LENGTH_STEPS) / _LENGTH_STEPS, axis=0)
    return (lengths[:, None] > steps).reshape(len(lengths), -1)


def _most_variable(values: Sparse, count: int) -> np.ndarray:
    variance = np.ravel(values.power(2).mean(axis=0)) - np.ravel(values.mean(axis=0)) ** 2
    return values[:, np.argsort(-variance, kind="stable")[:count]].toarray()


def _interactions(word_counts: Sparse) -> np.ndarray:
    """Build XOR features for pairs of words, which no linear model of single words can express."""
    present = _most_variable(word_counts.sign(), _INTERACTING_WORDS)
    first, second = np.array(list(combinations(range(present.shape[1]), 2)), dtype=int).reshape(-1, 2).T
    return present[:, first] != present[:, second]


def _frequencies(counts: Sparse) -> np.ndarray:
    return _most_variable(normalize(counts, norm="l1"), _FREQUENCIES)


def _standardised(values: np.ndarray) -> np.ndarray:
    spread = values.std(axis=0)
    return (values - values.mean(axis=0)) / np.where(spread > 1e-6, spread, np.inf)


def _option_keys(items: Sequence[TextItem], cost_of_row: np.ndarray) -> Sparse:
    """Find option labels, texts and words that recur across items, commonest first, to cross with prompt features."""

    def recurring(keys_of: Callable[[str, str], Iterable[str]]) -> Sparse:
        rows = (keys_of(*option) for item in items for option in zip(item.labels, item.options, strict=True))
        return _counts(rows, _FEWEST_ROWS)

    labels = recurring(lambda label, _: [label.strip()])
    texts = recurring(lambda label, text: [] if label == text else [text.strip()])
    words = recurring(lambda _, text: set() if [text.strip().lower()] == (own := _words(text)) else set(own))
    # If all items have the same options, skip per-word features: the whole option texts already carry that information.
    if len({tuple(sorted(item.options)) for item in items}) == 1:
        return _joined([labels, texts])
    others = _joined([texts, words[:, np.argsort(-words.getnnz(axis=0), kind="stable")]])
    return _joined([labels, others[:, np.cumsum(cost_of_row @ others) <= _MOST_PRODUCTS]])


def _products(features: Sparse, item_of_row: np.ndarray, keys: Sparse) -> Sparse:
    """Build feature crosses: for each option, every product of a prompt feature and an option feature (`keys`)."""
    copies = features[np.repeat(item_of_row, np.diff(keys.indptr))]
    width = keys.shape[1] * features.shape[1]
    offsets = keys.indices.astype(np.int32 if width < 2**31 else np.int64) * features.shape[1]
    columns = np.repeat(offsets, np.diff(copies.indptr)) + copies.indices
    if width > len(columns):  # most feature crosses never occur, so number only those that do
        distinct, columns = np.unique(columns, return_inverse=True)
        width = len(distinct)
    products = Sparse((copies.data, columns, copies.indptr[keys.indptr]), shape=(keys.shape[0], width))
    return products[:, products.getnnz(axis=0) > 1]
