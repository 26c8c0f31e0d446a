"""Finding the multiple-choice items that repeat an earlier one."""

import re
from collections import defaultdict
from collections.abc import Sequence

from rapidfuzz.fuzz import ratio

from lm_eval_causal.core.records import Record
from lm_eval_causal.items.labels import bare_labels, is_sequence
from lm_eval_causal.items.texts import words
from lm_eval_causal.text.duplicates import ItemText, duplicate_sets, without_numbering

DUPLICATES = "duplicates"  # the name under which the number of duplicate items is stored
_LEAST_RATIO = 90  # the similarity of an edited copy, out of 100


def has_option_texts(record: Record) -> bool:
    """Whether a record has its options' texts. A standard harness log may hold only labels such as A-D."""
    options = record.options or ()
    return len(options) > 1 and (bool(record.option_labels) or not is_sequence(bare_labels(options)))


def find_duplicates(records: Sequence[Record]) -> dict[str, str]:
    """Map each duplicate item's id to the id of the earlier item with the same question and options."""
    records = [record for record in records if has_option_texts(record)]
    texts = [ItemText(f"{record.context or ''}\n{record.question}", record.options or ()) for record in records]
    originals: dict[int, list[tuple[Record, ItemText]]] = defaultdict(list)
    found = {}
    for record, text, number in zip(records, texts, duplicate_sets(texts), strict=True):
        earlier = next((one for one, its_text in originals[number] if _is_copy(record, text, one, its_text)), None)
        if earlier:
            found[record.id] = earlier.id
        else:
            originals[number].append((record, text))
    return found


def _is_copy(record: Record, text: ItemText, earlier: Record, earlier_text: ItemText) -> bool:
    """Whether an item duplicates an earlier one. Near-identical items must also share numbers and the right answer."""
    ours, theirs = _symbols(text), _symbols(earlier_text)
    if ours == theirs:
        return True
    has_same_numbers = re.findall(r"\d+", " ".join(ours)) == re.findall(r"\d+", " ".join(theirs))
    is_similar = all(ratio(one, other) >= _LEAST_RATIO for one, other in zip(ours, theirs, strict=True))
    return is_similar and has_same_numbers and _right_words(record) == _right_words(earlier)


def _symbols(text: ItemText) -> tuple[str, str]:
    """Normalise the question and the sorted options: no case, numbering, whitespace or final punctuation."""

    def plain(part: str) -> str:
        return "".join(part.casefold().split()).rstrip(".?!:。？")

    return plain(without_numbering(text.question.casefold())), "\n".join(sorted(map(plain, text.options)))


def _right_words(record: Record) -> list[list[str]]:
    return sorted(words((record.options or [])[option].casefold()) for option in record.right_options or ())
