"""A board in a few plain lines, which lead with what its user came for, and claim only what was tested."""

from collections import Counter
from collections.abc import Iterator, Sequence

from lm_eval_causal.analysis.estimates import Counts, MeanOf
from lm_eval_causal.analysis.findings.choice import accuracies
from lm_eval_causal.analysis.findings.ranking import has_clear_winner
from lm_eval_causal.analysis.findings.reasoning import needs_reasoning
from lm_eval_causal.core.findings import Finding
from lm_eval_causal.metrics.reasoning import UNLIKELY, WITHOUT_CURVE
from lm_eval_causal.metrics.reasoning_steps import CURVE
from lm_eval_causal.metrics.registry import KEYS, is_accuracy
from lm_eval_causal.report.leaderboard.boards import POOL_SHARE, Board
from lm_eval_causal.report.leaderboard.cautions import flaw_warning
from lm_eval_causal.report.leaderboard.choice_verdict import NO_RIGHT_OPTIONS, choice_doubts, choice_verdict
from lm_eval_causal.report.leaderboard.differences import Comparison, rows_below
from lm_eval_causal.report.leaderboard.doubts import doubts_line
from lm_eval_causal.report.leaderboard.entries import Entry
from lm_eval_causal.report.leaderboard.grouping import model_label
from lm_eval_causal.report.leaderboard.to_check import ids_of, ignoring_lines, unsupported_lines
from lm_eval_causal.report.render.text import count, decimals_for, fixed, listed, name_of
from lm_eval_causal.stats.correlation import correlate
from lm_eval_causal.stats.intervals import SHARE

_ALIKE = 0.8  # Spearman's rho between two orders
_DEPENDENCE_KEYS = (POOL_SHARE, "qaci_pool", "qaci", "qaci_share", "qaci_per_token")


def verdict(board: Board, tests: Sequence[Comparison] = ()) -> list[str]:
    """The lines above a board's ranking. `tests` are the paired tests between its rows."""
    if board.is_plain or (board.has_options and board.sort in board.scores):
        return _accuracy_lines(board, tests)
    if board.is_retrieval_log:
        opening = unsupported_lines(board)
        if len(board.rows) == 1 and board.sort == "unsupported" and opening:
            return [*opening, *_reasoning(board), doubts_line(board)]
    else:
        opening = ignoring_lines(board) if board.given and not board.has_reasoning else []
    ranking = [*_headline(board, tests), *_agreement(board)]
    if board.ranks_by_own_metric and board.sort in board.quality:  # the task's score is what its user came for
        return [line for line in (*ranking, *_reasoning(board), doubts_line(board)) if line]
    return [line for line in (*opening, *_reasoning(board), *ranking, doubts_line(board)) if line]


def _reasoning(board: Board) -> Iterator[str]:
    """A line for each row with curves. It names the scoring model, since the dependence is that model's."""
    for row in board.rows:
        whose = f"{row.label}, under {model_label(row.run)}" if board.given else row.label
        unlikely = row.total(UNLIKELY)
        left_out = f"{count(unlikely, 'final answer')} that the model is unlikely to give even after all the steps"
        found = needs_reasoning(row.sample_mean("reasoning_dependence"), row.records)
        if found.estimate is None:
            if unlikely:
                yield f"{whose}: no dependence on reasoning can be measured, as the only curves are of {left_out}."
            elif row.total(WITHOUT_CURVE):
                reasons = Counter(record.left_out[CURVE] for record in row.records if CURVE in record.left_out)
                because = f", mostly because {reasons.most_common(1)[0][0]}" if reasons else ""
                yield f"Dependence on reasoning was not measured: no answer of {row.label} has a curve{because}."
            continue
        line = f"{whose}: {_stated(row, 'reasoning_dependence')}."
        if measured := found.details["measured"]:
            settled = found.details["settled_at_once"]
            line += f" Settled before any reasoning: {len(settled)} of {measured}"
            line += f" ({ids_of(settled)})." if settled else "."
            line += " Settled at the step that first states the answer: "
            line += f"{found.details['settled_when_stated']} of {measured}."
        yield f"{line} Left out: {left_out}." if unlikely else line


def _accuracy_lines(board: Board, tests: Sequence[Comparison]) -> list[str]:
    """For one row, its whole verdict. For several, the first one's, and then what is in doubt for each other."""

    def evidence(row: Entry) -> tuple[list[str], MeanOf, Counts, str]:
        return [key for key in row.scores if row.value(key) is not None], row.sample_mean, row.run.counts, board.sort

    # A plain run has no audit, and a flawed one has no accuracy that is worth auditing.
    sound = [row for row in board.rows if not row.flaw]
    audits = ((row, lines) for row in sound if (lines := choice_verdict(*evidence(row))))
    audited, audit = next(audits, (None, []))
    is_alone = len(board.rows) == 1
    if audit == [NO_RIGHT_OPTIONS] or (audit and is_alone and board.sort in accuracies(board.scores)):
        return audit
    lines = list(_headline(board, tests))
    if audited:
        lines += audit if is_alone else [f"{audited.label}: {' '.join(audit)}"]
    for row in board.rows:
        if row.flaw:
            lines.append(flaw_warning(row))
        elif row is not audited and (in_doubt := " ".join(choice_doubts(*evidence(row)))):
            lines.append(f"{row.label}: {in_doubt}")
    return lines


def _stated(row: Entry, key: str) -> str:
    """Such as "accuracy 52% (95% interval 46% to 58%) over 300 documents"."""
    found = row.estimate(key)
    assert found.value is not None
    decimals = 2 if key.endswith(("_share", "_dependence")) else min(decimals_for([found.value, found.hi]), 3)

    mean = row.sample_mean(key)
    is_share = is_accuracy(key) or (mean.is_outcome and mean.bounds == SHARE)

    def written(value: float) -> str:
        return f"{value:.0%}" if is_share and 0 <= value <= 1 else fixed(value, decimals)

    text = f"{name_of(key)} {written(found.value)} {KEYS[key].unit if key in KEYS else ''}".rstrip()
    if found.lo is not None and found.hi is not None:
        text += f" (95% interval {written(found.lo)} to {written(found.hi)})"
    documents = row.size * len(row.runs)
    covered = row.count(key)
    if covered and covered < documents:
        return f"{text} over {covered} of {count(documents, 'document')}"
    return f"{text} over {count(documents, 'document')}"


def _headline(board: Board, tests: Sequence[Comparison]) -> Iterator[str]:
    first = board.rows[0]
    unranked = [row.label for row in board.rows if not board.is_ranked(row)]
    if all(row.value(board.sort) is None for row in board.rows):
        yield f"No answer has a {name_of(board.sort)}."
    elif len(board.rows) == 1:
        yield f"{first.label}: {_stated(first, board.sort)}."
    elif len(unranked) == len(board.rows):
        yield f"No {board.noun} has a rank by {name_of(board.sort)}."
    else:
        yield _leader(board, tests)
        if unranked:
            yield f"Not ranked, for the reasons below: {listed(unranked, most=4)}."


def _leader(board: Board, tests: Sequence[Comparison]) -> str:
    """A winner is named only if paired tests put it ahead of every other ranked row."""
    first, *others = [row for row in board.rows if board.is_ranked(row)]
    stated = _stated(first, board.sort)
    if not others:
        return f"Only {first.label} has a rank: {stated}."
    best = "lowest" if board.lowest_first else "highest"
    below = rows_below(board, 0, tests) or []
    tested = [test.second for test in tests if test.first == 0 and test.significant is not None]
    winner = has_clear_winner([row.label for row in (first, *others)], {place: place in below for place in tested})
    if winner.answer != "yes":
        return no_clear_winner(winner, best, stated)
    claim = "ranks first"
    if board.sort in _DEPENDENCE_KEYS:
        claim = "depends most on its input" if not board.given else "has the answers that depend most on their input"
    elif board.sort == "unsupported":
        claim = "has the best supported answers"
    rest = others[0].label if len(others) == 1 else "all the others"
    return f"{first.label} {claim}: {stated}. Its lead over {rest} is significant."


def no_clear_winner(winner: Finding, best: str, stated: str) -> str:
    """Word a ranking whose first row has the `best` mean, as `stated`, but is not shown to be ahead of all others."""
    first, tied, untested = (winner.details[name] for name in ("first", "tied", "untested"))
    if not tied:
        against = listed(untested, most=4)
        return (
            f"{first} has the {best} mean, but no paired test says whether that is chance against {against}: {stated}."
        )
    labels = listed([first, *tied], most=4)
    return f"No clear winner: {labels} cannot be told apart. The {best} mean is {first}'s: {stated}."


def _agreement(board: Board) -> Iterator[str]:
    """Whether the first reference metric orders the rows alike."""
    reference = next((key for key in board.quality if key != board.sort), None)
    if reference is None:
        return
    rows = [row for row in board.rows if board.is_ranked(row) and row.value(reference) is not None]
    if len(rows) < 2:
        return
    sign = -1 if board.higher_is_better(reference) is False else 1
    values = [sign * (row.value(reference) or 0) for row in rows]
    subject = f"{name_of(reference)} orders the {board.noun}s"
    if len(set(values)) == 1:
        yield f"{name_of(reference)} is the same for every {board.noun}."
    elif values == sorted(values, reverse=True):
        yield f"{subject} in the same way."
    else:
        rho = correlate(range(0, -len(rows), -1), values, "spearman").r
        how = "much alike" if rho is not None and rho >= _ALIKE else "differently"
        if rho is not None:
            how += f" (Spearman {rho:.2f})"
        best = rows[values.index(max(values))]
        puts = "also puts" if best is rows[0] else "puts"
        yield f"{subject} {how}, and {puts} {best.label} first."
