"""Signs that answers are broken, whatever they score, and the counts that a run stores in place of its samples."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence

from lm_eval_causal.core.records import Record
from lm_eval_causal.metrics.plain_copies import asks_for_a_copy, is_plain_copy
from lm_eval_causal.metrics.reference.words import split_words

Documents = Sequence[Sequence[Record]]  # each document's repeats

CHOSE = "chose "  # before a label, in the name of its count

_MOST_LABELS = 26
_NGRAM = 4  # tokens
_FEWEST_ALIKE = 3
_NEARLY_ALL = 0.8


def is_repetitive(record: Record) -> bool:
    """Whether over half of the answer's runs of four tokens have come before in it, or it is one token repeated."""
    ids = record.answer_ids
    ngrams = [tuple(ids[start : start + _NGRAM]) for start in range(len(ids) - _NGRAM + 1)]
    return len(set(ngrams)) < len(ngrams) / 2 or is_one_token_repeated(record)


def is_one_token_repeated(record: Record) -> bool:
    """Whether nearly all of the answer's tokens are the same one."""
    ids = record.answer_ids
    return len(ids) >= _NGRAM and max(Counter(ids).values()) >= _NEARLY_ALL * len(ids)


def count_answers(documents: Documents) -> dict[str, int]:
    """All that a leaderboard needs to know about a run besides its means, so that it needs no samples.

    Args:
        documents: The records of each document, one for each repeat.

    Returns:
        For each metric and score `KEY`, the number of documents that its mean covers, and as `KEY_clusters` the
        number of clusters that those form. A graded task also has `KEY_levelN_clusters`. The other entries count the
        answers, the distinct questions, the answers that raise each flag, and in multiple choice
        those that are each label.
    """
    records = [record for repeats in documents for record in repeats]
    plain_copies = [record for record in records if is_plain_copy(record)]
    return {
        **_count_coverage(documents),
        "answers": len(records),
        **_count_alike(records),
        "empty_answers": sum(not record.answer_tokens for record in records),
        "repetitive_answers": sum(map(is_repetitive, records)),
        "one_token_answers": sum(map(is_one_token_repeated, records)),
        "unfinished_thinking": sum(record.unfinished_thinking for record in records),
        "plain_copies": len(plain_copies),
        "expected_copies": sum(map(asks_for_a_copy, plain_copies)),
        **_count_labels(records),
    }


def count_scores(documents: Documents) -> dict[str, int]:
    """Those of `count_answers` that need no tokens, for a run of the harness's own."""
    records = [record for repeats in documents for record in repeats]
    return {**_count_coverage(documents), "answers": len(records), **_count_labels(records)}


def _count_labels(records: Sequence[Record]) -> dict[str, int]:
    """How often each label was chosen, where the documents share a few labels, such as letters or yes and no."""
    all_labels: set[str] = set()
    chosen: Counter[str] = Counter()
    for record in records:
        labels = record.option_labels or record.options
        if labels and len(labels) > 1 and record.chosen_option is not None:
            all_labels.update(labels)
            chosen[CHOSE + labels[record.chosen_option].strip()] += 1
    return dict(chosen) if len(all_labels) <= min(_MOST_LABELS, len(records)) else {}


def _count_coverage(documents: Documents) -> dict[str, int]:
    """For each key, how many documents and how many clusters have a value."""
    # Lists, since a set for each key would take several times the memory.
    covered: dict[str, list[int]] = defaultdict(list)
    clusters: dict[str, list[Hashable]] = defaultdict(list)
    for number, repeats in enumerate(documents):
        for record in repeats:
            cluster = number if record.cluster is None else record.cluster
            for key, value in record.values().items():
                with_value = covered[key]  # a key without any value is counted too, as 0
                if value is None:
                    continue
                with_value.append(number)
                clusters[key].append(cluster)
                if record.level is not None:
                    clusters[f"{key}_level{record.level}"].append(cluster)
    counts = {key: len(set(numbers)) for key, numbers in covered.items()}
    return counts | {f"{key}_clusters": len(set(found)) for key, found in clusters.items()}


def _count_alike(records: Sequence[Record]) -> dict[str, int]:
    """How many distinct questions there are, how many get the commonest answer, and for how many that is right."""
    # One question may be asked many times, and may well get the same answer each time.
    by_question = {(record.context, record.question): record for record in records}
    answers = Counter(record.answer.strip() for record in by_question.values() if record.answer.strip())
    counts = {"questions": len(by_question), "alike_answers": 0, "alike_references": 0}
    if not answers:
        return counts
    commonest, counts["alike_answers"] = answers.most_common(1)[0]
    if counts["alike_answers"] >= _FEWEST_ALIKE:
        words = split_words(commonest)
        for record in by_question.values():
            if words and any(split_words(reference) == words for reference in record.references):
                counts["alike_references"] += 1
    return counts


def nearly_all_alike(counts: Mapping[str, int]) -> bool:
    """Whether nearly all questions got the same answer, by the counts of `count_answers`."""
    return counts.get("alike_answers", 0) >= max(_FEWEST_ALIKE, _NEARLY_ALL * counts.get("questions", 0))


def signs_of_breakage(counts: Mapping[str, int], chosen: bool = False) -> list[str]:
    """Why a run's answers look broken. The list is empty if they do not.

    Args:
        counts: From `count_answers`. A count that an earlier release did not store is taken for 0.
        chosen: Whether the answers are a task's options or targets. The model did not write those.
    """
    answers = counts.get("answers", 0)
    if chosen or not answers:
        return []
    signs = []
    # An answer that is right for several questions is one of the task's labels, such as "yes", and no canned reply.
    is_label = counts.get("alike_references", 0) > 1
    if nearly_all_alike(counts) and not is_label:
        alike = counts["alike_answers"]
        signs.append(f"nearly all are alike, with the same answer to {alike} of {counts['questions']} questions")
    if counts.get("one_token_answers", 0) >= answers / 2:
        signs.append(f"{counts['one_token_answers']} of {answers} are one token repeated")
    elif counts.get("repetitive_answers", 0) >= _NEARLY_ALL * answers:
        signs.append(f"{counts['repetitive_answers']} of {answers} repeat themselves in a loop")
    # The causal means leave out empty answers, so a model could otherwise win with one answer and silence.
    if counts.get("empty_answers", 0) > answers / 2:
        signs.append(f"{counts['empty_answers']} of {answers} are empty")
    return signs
