"""Detecting broken answers (empty, repetitive, identical), and the summary counts that are stored with a run."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence

from lm_eval_causal.core.records import Record
from lm_eval_causal.metrics.check_counts import count_checks
from lm_eval_causal.metrics.plain_copies import asks_for_a_copy, is_plain_copy
from lm_eval_causal.stats.intervals import effective_clusters
from lm_eval_causal.stats.means import average, mean
from lm_eval_causal.text.words import split_words

Documents = Sequence[Sequence[Record]]  # each document's repeats

CHOSE = "chose "  # prefix, before an option label, of the count of how often that label was chosen
WITHOUT_KEY = "without_right_option"  # the items of which no option is right
LEFT_OUT = "left out of "  # prefix, before "CHECK: REASON", of the count of items that a check skipped
# Counter names for the items that were also scored "blind", that is, with the options but not the question:
BLIND_ODDS = "blind odds "  # prefix, before "R/K", of the count of items with R right options out of K
SHARED_LABELS = "blind_shared_labels"  # the items whose labels, such as A to D, several items share
COMMONEST_RIGHT = "blind_commonest_right"  # of the items with shared labels, those with the most common right label
EFFECTIVE_CLUSTERS = "effective_clusters"  # given only where a few clusters hold most documents
CLUSTERED_STDERR = "_clustered_stderr"  # suffix of a score's name; the harness's own error ignores clusters
STDERR_UNITS = 10**9  # clustered standard errors are stored as integers, multiplied by this

_MOST_LABELS = 26
_NGRAM = 4  # tokens
_FEWEST_ALIKE = 3
_FEWEST_SHARING_LABELS = 5
_NEARLY_ALL = 0.8


def is_repetitive(record: Record) -> bool:
    """Whether over half of the answer's token 4-grams repeat earlier ones, or it is one token repeated."""
    ids = record.answer_ids
    ngrams = [tuple(ids[start : start + _NGRAM]) for start in range(len(ids) - _NGRAM + 1)]
    return len(set(ngrams)) < len(ngrams) / 2 or is_one_token_repeated(record)


def is_one_token_repeated(record: Record) -> bool:
    """Whether nearly all of the answer's tokens are the same one."""
    ids = record.answer_ids
    return len(ids) >= _NGRAM and max(Counter(ids).values()) >= _NEARLY_ALL * len(ids)


def count_answers(documents: Documents) -> dict[str, int]:
    """Compute the summary counts (empty answers, documents per metric...) that let a leaderboard skip the samples.

    Args:
        documents: The records of each document, one for each repeat.

    Returns:
        For each metric and score `KEY`, the number of documents that its mean covers, and as `KEY_clusters` the
        number of clusters that those form. A graded task also has `KEY_levelN_clusters`. The other entries count the
        answers, the distinct questions, the answers that raise each flag, and in multiple choice
        those that are each label. The constants of this module name the rest.
    """
    records = [record for repeats in documents for record in repeats]
    plain_copies = [record for record in records if is_plain_copy(record)]
    return {
        **count_scores(documents),
        **_count_alike(records),
        "empty_answers": sum(not record.answer_tokens for record in records),
        "repetitive_answers": sum(map(is_repetitive, records)),
        "one_token_answers": sum(map(is_one_token_repeated, records)),
        "unfinished_thinking": sum(record.unfinished_thinking for record in records),
        "plain_copies": len(plain_copies),
        "expected_copies": sum(map(asks_for_a_copy, plain_copies)),
        **_count_blind(records),
    }


def count_scores(documents: Documents) -> dict[str, int]:
    """Compute those summary counts of `count_answers` that need no token ids, which standard harness logs lack."""
    records = [record for repeats in documents for record in repeats]
    counts = {**_count_coverage(documents), **_describe_scores(documents), "answers": len(records)}
    if without_key := sum(record.right_options == [] for record in records):
        counts[WITHOUT_KEY] = without_key
    counts |= Counter(f"{LEFT_OUT}{check}: {why}" for record in records for check, why in record.left_out.items())
    return counts | _count_labels(records) | count_checks(records)


def _describe_scores(documents: Documents) -> dict[str, int]:
    """Compute the effective number of document clusters and cluster-robust standard errors, which the harness lacks."""
    clusters = [repeats[0].cluster or number for number, repeats in enumerate(documents)]
    sizes = list(Counter(clusters).values())
    counts = {}
    if effective_clusters(sizes) < len(sizes):
        counts[EFFECTIVE_CLUSTERS] = effective_clusters(sizes)
    if not 1 < len(sizes) < len(documents):
        return counts
    for key in dict.fromkeys(key for repeats in documents for key in repeats[0].scores):
        column = [average(record.scores.get(key) for record in repeats) for repeats in documents]
        is_share = all(0 <= value <= 1 for value in column if value is not None)
        if is_share and (stderr := mean(column, clusters).stderr) is not None:
            counts[key + CLUSTERED_STDERR] = round(stderr * STDERR_UNITS)
    return counts


def _count_blind(records: Sequence[Record]) -> dict[str, int]:
    """Gather counts for the chance and majority-label baselines, over the items also scored without their question."""
    counts: Counter[str] = Counter()
    keys_by_labels = defaultdict(list)
    for record in records:
        labels = record.option_labels or record.options
        if labels and record.scores.get("same_choice") is not None:
            right = record.right_options or []
            counts[f"{BLIND_ODDS}{len(right)}/{len(labels)}"] += 1
            keys_by_labels[frozenset(labels)].append({labels[option] for option in right})
    for keys in keys_by_labels.values():
        if len(keys) >= _FEWEST_SHARING_LABELS:
            counts[SHARED_LABELS] += len(keys)
            counts[COMMONEST_RIGHT] += max(Counter(label for key in keys for label in key).values(), default=0)
    return dict(counts)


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
    """Count, for each metric, how many documents and how many clusters of related documents have a value."""
    # Collect each metric's documents in lists, since sets would take several times the memory.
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
    """Count distinct questions, how many got the most common answer, and how many have that answer as a reference."""
    # Keep one record per question, since a repeated question may rightly get the same answer each time.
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
    """Whether the model gave one and the same answer to nearly all questions. `counts` is from `count_answers`."""
    return counts.get("alike_answers", 0) >= max(_FEWEST_ALIKE, _NEARLY_ALL * counts.get("questions", 0))


def signs_of_breakage(counts: Mapping[str, int]) -> list[str]:
    """List the signs that generated answers are broken, such as loops, from `count_answers`. A missing count is 0."""
    answers = counts.get("answers", 0)
    if not answers:
        return []
    signs = []
    # Identical answers are fine if that answer is right for several questions: it is then a class label, like "yes".
    is_label = counts.get("alike_references", 0) > 1
    if nearly_all_alike(counts) and not is_label:
        alike = counts["alike_answers"]
        signs.append(f"nearly all are alike, with the same answer to {alike} of {counts['questions']} questions")
    if counts.get("one_token_answers", 0) >= answers / 2:
        signs.append(f"{counts['one_token_answers']} of {answers} are one token repeated")
    elif counts.get("repetitive_answers", 0) >= _NEARLY_ALL * answers:
        signs.append(f"{counts['repetitive_answers']} of {answers} repeat themselves in a loop")
    # Flag mostly empty runs: the causal metrics skip empty answers, so a model could rank first on a single answer.
    if counts.get("empty_answers", 0) > answers / 2:
        signs.append(f"{counts['empty_answers']} of {answers} are empty")
    return signs
