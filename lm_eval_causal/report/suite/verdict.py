"""The table of models by tasks in a few plain lines, and what to keep in mind when reading it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import compress

from lm_eval_causal.analysis.estimates import BLIND_CHANCE
from lm_eval_causal.analysis.findings import choice
from lm_eval_causal.analysis.findings.ranking import has_clear_winner, leads, mean_difference
from lm_eval_causal.metrics.registry import is_accuracy
from lm_eval_causal.report.leaderboard.differences import paired_differences
from lm_eval_causal.report.leaderboard.verdict import no_clear_winner
from lm_eval_causal.report.probe import findings
from lm_eval_causal.report.render.text import count, decimals_for, fixed, listed, name_of
from lm_eval_causal.report.suite.layout import Model, Part
from lm_eval_causal.report.suite.matrix import Matrix, Mean, Score
from lm_eval_causal.stats.intervals import SampleMean, combined
from lm_eval_causal.stats.means import average

_MOST_NAMES = 4
_MOST_NOTICES = 3


def verdict(matrix: Matrix) -> list[str]:
    """Who leads by the first mean, and what the blind audit says of the accuracies."""
    if all(board.is_probe for board in matrix.boards):
        return list(_probes(matrix))
    return [*_leader(matrix), *_without_right_options(matrix), *_blind_audit(matrix), *_probes(matrix)]


def _probes(matrix: Matrix) -> Iterator[str]:
    boards = [board for board in matrix.boards if board.is_probe]
    if boards:
        yield "Does each model know more than it says?"
    for model in matrix.models:
        tasks_by_verdict = defaultdict(list)
        for board in boards:
            if (row := model.on(board)) and row.run.probe:
                tasks_by_verdict[findings.verdict(row.run.probe)].append(board.title)
        verdicts = [f"{words} ({listed(tasks, _MOST_NAMES)})" for words, tasks in tasks_by_verdict.items()]
        if verdicts:
            yield f"- {model.label}: {'; '.join(verdicts)}."


def _leader(matrix: Matrix) -> Iterator[str]:
    mean = matrix.means[0]
    ranked = [model for model in matrix.models if mean.ranks(model)]
    if not ranked:
        return
    first, *others = ranked
    value = mean.of(first).value or 0
    written = f"{value:.0%}" if is_accuracy(mean.scores[0].key) else fixed(value, decimals_for([value]))
    over = listed((score.part.name for score in mean.scores), _MOST_NAMES)
    stated = f"{mean.name} {written}, {'averaged over' if len(mean.scores) > 1 else 'on'} {over}"
    if not others or mean.scores[0].higher_is_better is None:
        yield f"{first.label}: {stated}."
        return
    is_behind = {
        place: leads(_difference(mean, first, other), mean.scores[0].higher_is_better, len(ranked))
        for place, other in enumerate(others, 1)
    }
    winner = has_clear_winner([model.label for model in ranked], is_behind)
    if winner.answer == "yes":
        rest = others[0].label if len(others) == 1 else "all the others"
        yield f"{first.label} ranks first: {stated}. Its lead over {rest} is significant."
    else:
        yield no_clear_winner(winner, "best", stated)


def _difference(mean: Mean, first: Model, second: Model) -> SampleMean:
    """Subtract the second model's mean from the first's, document by document. It has no value without samples."""
    by_column = []
    for score in mean.scores:
        weights = score.weights(first)
        if weights is None:
            return SampleMean(None)
        differences = []
        for board in compress(score.part.boards, weights):
            own = first.on(board)
            other = second.on(board)
            if not (own and other and own.documents and other.documents):
                return SampleMean(None)
            key = score.key_on(board)
            differences.append(mean_difference(key, *paired_differences(own, other, key)))
        by_column.append(combined(differences, [weight for weight in weights if weight]))
    return combined(by_column, [1] * len(by_column))


def _without_right_options(matrix: Matrix) -> Iterator[str]:
    tasks = []
    for board in matrix.boards:
        row = board.rows[0]
        key = next(iter(choice.accuracies(board.scores)), None)
        if key and choice.has_right_options(key, row.sample_mean, row.run.counts).answer == "no":
            tasks.append(board.title)
    if tasks:
        yield f"No item of {listed(tasks, _MOST_NAMES)} has a right option, so every model scores 0 there."


def _blind_audit(matrix: Matrix) -> Iterator[str]:
    audited = {part: key for part in matrix.parts if (key := _audited_accuracy(part, matrix))}
    if not audited:
        return
    line = "Does each model need the question?"
    if set(audited.values()) != {"acc"}:
        line += f" By {listed(map(name_of, dict.fromkeys(audited.values())))}."
    if unaudited := [part.name for part in matrix.parts if part not in audited]:
        line += f" These means leave out what has no audit: {listed(unaudited, _MOST_NAMES)}."
    yield line
    for model in matrix.models:
        yield from _audit_of(model, audited)


def _audited_accuracy(part: Part, matrix: Matrix) -> str | None:
    """Choose the accuracy that the part's column shows, or else its first. None without an audit or right options."""
    shown = next(score.key for score in matrix.scores if score.part is part)
    key = next(iter(choice.accuracies(part.boards[0].scores, shown)), None)
    has_audit = any(
        _mean_of(part, model, f"{key}_gain").value is not None and _mean_of(part, model, BLIND_CHANCE).value != 0
        for model in matrix.models
    )
    return key if has_audit else None


def _audit_of(model: Model, audited: Mapping[Part, str]) -> Iterator[str]:
    """Word one model's audit. All three accuracies are of the items that have a blind prompt."""
    counts = {part: _counts(part, model) for part in audited}
    means = {part: partial(_mean_of, part, model) for part in audited}
    found = {part: choice.needs_question(key, means[part], counts[part], len(audited)) for part, key in audited.items()}
    if any(one.estimate is None for one in found.values()):
        return
    real, blind, chance = (
        fixed(100 * (average(one.details[name] for one in found.values()) or 0), 0)
        for name in ("with_question", "without_question", "chance")
    )
    line = f"- {model.label}: {real}% with it, {blind}% without it, {chance}% by chance."
    if left_out := sum(sum(one.details["left_out"].values()) for one in found.values()):
        line += f" That leaves out {count(left_out, 'item')} without a blind prompt."
    helped = [part.name for part, one in found.items() if one.answer == "yes"]
    if not helped:
        line += " The question is not shown to help on any task."
    elif len(helped) < len(audited):
        line += f" The question is shown to help on {listed(helped, _MOST_NAMES)}, but not on the rest."
    parts_by_label = defaultdict(list)
    for part, key in audited.items():
        favourite = choice.favours_one_label(counts[part], means[part](key).clusters)
        if favourite.answer == "yes":
            parts_by_label[favourite.details["label"]].append(part.name)
    if habits := [f'"{label}" on {listed(names, _MOST_NAMES)}' for label, names in parts_by_label.items()]:
        line += f" The model nearly always answers {listed(habits, _MOST_NAMES)}."
    if leaking := [part.name for part in audited if choice.leaks_answers(means[part]).answer == "yes"]:
        line += f" Some prompts of {listed(leaking, _MOST_NAMES)} show their own answer among the few-shot examples."
    yield line


def _mean_of(part: Part, model: Model, key: str) -> SampleMean:
    return Score(part, key).sample_mean(model)


def _counts(part: Part, model: Model) -> Counter[str]:
    """Add up the counts of the model's runs on the part's tasks."""
    counts: Counter[str] = Counter()
    for row in filter(None, map(model.on, part.boards)):
        counts.update(row.run.counts)
    return counts


def cautions(matrix: Matrix) -> list[str]:
    """A few lines for the whole table. Each task's own warnings are shown with that task."""
    found = []
    for model in matrix.models:
        missing = [board.title for board in matrix.boards if model.on(board) is None]
        flawed = [board.title for board in matrix.boards if (row := model.on(board)) and row.flaw]
        if missing:
            found.append(f"{model.label} has no run of {listed(missing, _MOST_NAMES)}, and so no mean over that.")
        if flawed:
            found.append(f"{model.label} has no rank, as its answers are flawed on {listed(flawed, _MOST_NAMES)}.")
    uneven = [board.title for board in matrix.boards if len({row.size for row in board.rows}) > 1]
    if uneven:
        found.append(f"The models cover different documents of {listed(uneven, _MOST_NAMES)}.")
    tasks_by_notice = defaultdict(list)
    for board in matrix.boards:
        for notice in board.notices:
            tasks_by_notice[notice].append(board.title)
    notices = [f"{listed(tasks, _MOST_NAMES)}: {notice}" for notice, tasks in tasks_by_notice.items()]
    if len(notices) > _MOST_NOTICES:
        rest = count(len(notices) - _MOST_NOTICES, "more notice")
        notices[_MOST_NOTICES:] = [f"There are {rest} like these, which --table ranking shows."]
    return found + notices
