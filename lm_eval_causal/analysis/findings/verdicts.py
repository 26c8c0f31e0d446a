"""Collects the conclusions (findings) that make up the verdict on a run, a leaderboard or a models-by-tasks table."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from lm_eval_causal.analysis.boards import POOL_SHARE, Board
from lm_eval_causal.analysis.entries import Entry
from lm_eval_causal.analysis.findings.choice import baseline_level, choice_findings
from lm_eval_causal.analysis.findings.claims import Scores, answer_of
from lm_eval_causal.analysis.findings.lost_points import lost_point_findings
from lm_eval_causal.analysis.findings.probe import probe_findings
from lm_eval_causal.analysis.findings.ranking_checks import ranking_holds
from lm_eval_causal.analysis.findings.soundness import soundness_findings
from lm_eval_causal.analysis.findings.written import written_findings
from lm_eval_causal.analysis.gathering import unverified_checkpoint
from lm_eval_causal.analysis.grouping import grouped, row_label
from lm_eval_causal.analysis.identity.items import item_keys
from lm_eval_causal.analysis.matrix import Matrix, Mean, Score
from lm_eval_causal.analysis.ranking import PairTest, has_clear_winner, rows_below
from lm_eval_causal.analysis.standing import BASELINE_KEYS, Flaw
from lm_eval_causal.analysis.table import Cell, cells_of
from lm_eval_causal.core.findings import Answer, Finding, notice
from lm_eval_causal.core.keys import Key
from lm_eval_causal.core.records import Record
from lm_eval_causal.metrics import cci
from lm_eval_causal.metrics.option_scores import CHANCE
from lm_eval_causal.metrics.reference.keys import CMRC_KEYS
from lm_eval_causal.stats.correlation import correlate
from lm_eval_causal.stats.means import Estimate
from lm_eval_causal.store.runs import Run
from lm_eval_causal.text.phrases import count

_FEW_DOCUMENTS = 20
# Maps each count that raises a warning if above 0, such as of empty answers, to the advice that the warning gives.
_COUNTED = {
    "truncated_prompts": None,
    "truncated_contexts": None,
    "empty_answers": None,
    "unfinished_thinking": "Raise max_gen_toks, remove stop strings that the thinking holds, or turn thinking off.",
    "repetitive_answers": None,
}


def findings_of(run: Run) -> list[Finding]:
    """List the findings of a single run."""
    return board_findings(Board([Entry(row_label(run, is_one_model=True), [run])]))


def board_findings(board: Board, tests: Sequence[PairTest] = ()) -> list[Finding]:
    """List a leaderboard's findings: the winner, each row's results, and caveats. `tests` are the pairwise tests."""
    found = [*_about_the_ranking(board, tests)]
    for row in board.rows:
        found += [replace(one, model=row.label) for one in _about_a_row(board, row)]
    found += soundness_findings(cells_of(board))
    return [replace(one, task=board.title) for one in (*found, *comparability(board, [board.sort]))]


def _score(key: Key, estimate: Estimate, scores: Scores, documents: int) -> Finding:
    """Build the finding that reports a model's value of the ranking metric."""
    details = {"documents": documents, "covered": estimate.n, "unit": key.unit}
    details["chance"] = baseline_level("acc_chance", key.name, scores) if key.is_accuracy else None
    answer: Answer = "no" if estimate.value is None else "yes"
    return Finding("has_score", answer, estimate.value, estimate.lo, estimate.hi, details=details).about(key)


def _about_a_row(board: Board, row: Entry, tests: int = 1) -> Iterator[Finding]:
    if row.run.probe:
        yield from probe_findings(row.run.probe)
        if row.run.data.limit or not row.run.data.whole:
            yield notice("partial_data")
        return
    documents = row.size * len(row.runs)
    score = _score(board.key(board.sort), row.estimate(board.sort), row, documents)
    if board.kind == "written" and board.sort == POOL_SHARE:
        keys = [board.key(name) for name in (*board.main_quality, "qaci", "cci") if row.value(name) is not None]
        beside = [[key.label, row.value(key.name), "of 100" if key.name in CMRC_KEYS else key.unit] for key in keys]
        score = replace(score, details={**score.details, "beside": beside, "flaw": row.flaw and row.flaw.summary})
    yield score
    if row.flaw:
        yield flawed_answers(row.flaw)
    if board.kind != "choice":
        yield from _lost_points(row, board.sort, [row])
    if not row.flaw and (board.kind == "choice" or CHANCE.name in row.keys):
        yield from choice_findings(row, board.sort, tests)
    if board.kind != "choice":
        yield from written_findings(board, row)
    answers = max(documents, row.counts["answers"])
    for name, remedy in _COUNTED.items():
        if row.counts[name] and not row.flaw and (board.kind != "choice" or name.startswith("truncated")):
            yield notice(name, remedy, times=row.counts[name], out_of=answers)
    if board.kind == "written" and (times := sum(is_at_limit(record, row.run) for record in row.records)):
        yield notice("answers_at_limit", times=times, out_of=answers, limit=row.run.signature.parts["max_new_tokens"])
    if row.poor_baseline and board.kind != "choice":
        yield notice("poor_baseline", bits=row.poor_baseline.bits_per_token, uniform=row.poor_baseline.uniform_bits)


def _lost_points(scores: Scores, sort: str, entries: Sequence[Entry]) -> Iterator[Finding]:
    """Explain why answers score as wrong, on the accuracy behind the ranking metric `sort`, or the first accuracy."""
    names = [sort, scores.keys[sort].source or sort if sort in scores.keys else sort, *scores.keys]
    key = next((scores.keys[name] for name in names if name in scores.keys and scores.keys[name].is_accuracy), None)
    return lost_point_findings(scores, key, entries) if key else iter(())


def flawed_answers(flaw: Flaw) -> Finding:
    """Build the warning that a run's answers are flawed (broken or copied, say), which leaves the run unranked."""
    return notice("flawed_answers", flaw=flaw.kind, summary=flaw.summary, evidence=list(flaw.evidence))


def is_at_limit(record: Record, run: Run) -> bool:
    """Whether generation of the answer stopped at the `max_new_tokens` limit."""
    return str(record.answer_tokens) == run.signature.parts["max_new_tokens"]


def _about_the_ranking(board: Board, tests: Sequence[PairTest]) -> Iterator[Finding]:
    key = board.key(board.sort)
    ranked = [row for row in board.rows if board.is_ranked(row)]
    if ranked and len(board.rows) > 1 and board.kind != "probe":
        yield has_clear_winner([row.label for row in ranked], tests, key, ranked[0].estimate(board.sort))
    if len(ranked) > 1 and key.is_accuracy:
        cells = [cell for cell in cells_of(board) if cell.entries[board] in ranked]
        yield from ranking_holds(Mean([Score(cells[0].part, key.name)]), [cell.model for cell in cells])
    if board.kind in ("written", "retrieval") and (
        reference := next((one for one in board.quality if one != board.sort), None)
    ):
        yield from orders_alike([row for row in ranked if row.value(reference) is not None], board.key(reference))
    if board.named_sort not in (None, board.sort):
        yield notice("other_sort", wanted=board.named_sort).about(key)
    elif board.kind == "written" and board.share != POOL_SHARE and not board.named_sort:
        yield notice("no_pool_share").about(key)
    if board.sort in (one.name for one in cci.KEYS):
        yield notice("describes_only").about(key)
    if board.sort in BASELINE_KEYS and board.signature.parts.get("baseline") == "none":
        yield notice("rewards_template").about(key)
    if board.kind != "probe" and (fewest := min(row.size for row in board.rows)) < _FEW_DOCUMENTS:
        yield notice("few_documents", documents=fewest)
    unlogged = [row.label for row in board.rows if not row.documents]
    if unlogged and len(board.rows) > 1:
        yield notice("without_samples", "Run them with --log_samples.", rows=unlogged)


def orders_alike(rows: Sequence[Entry], key: Key) -> Iterator[Finding]:
    """Decide whether the metric `key` agrees with the leaderboard's order of `rows`, by Spearman's correlation."""
    values = [(1 if key.higher_is_better is False else -1) * (row.value(key.name) or 0) for row in rows]
    if len(set(values)) > 1:
        found = correlate(range(len(rows)), values, "spearman")
        details = {"same_order": values == sorted(values), "first": rows[values.index(min(values))].label}
        answer = answer_of((found.lo or 0) > 0, (found.hi or 0) < 0)
        yield Finding("orders_alike", answer, found.r, found.lo, found.hi, details=details).about(key)


def comparability(board: Board, shown: Collection[str]) -> Iterator[Finding]:
    """Warn about anything that makes a leaderboard's rows not strictly comparable in the metrics `shown`."""

    def differ(fact: str) -> bool:
        return len({getattr(row.run.model, fact) for row in board.rows}) > 1

    yield from board.notices
    if differ("kind") and any(key in BASELINE_KEYS for key in shown):
        yield notice("mixed_architectures")
    is_known = all(row.run.model.tokenizer_fingerprint for row in board.rows)
    if board.shows_causal_metrics and any(
        map(differ, ["tokenizer_fingerprint"] if is_known else ["tokenizer", "vocab_size"])
    ):
        yield notice("different_tokenizers")
    if board.kind == "probe" and differ("prompt_variant"):
        yield notice("mixed_chat_templates")
    if not all(run.caution for run in board.runs):
        for row in (row for row in board.rows if row.run.caution):
            yield replace(notice("outdated_run", "Run it again.", caution=row.run.caution), model=row.label)
    if _cover_different_documents(board):
        yield notice("different_documents", sizes=sorted({row.size for row in board.rows}))


def _cover_different_documents(board: Board) -> bool:
    if len({row.size for row in board.rows}) > 1:
        return True
    if len(board.logged) == len(board.rows):
        return len({frozenset(key.item for key in keys) for keys in item_keys([row.items for row in board.rows])}) > 1
    seeds = {tuple(run.pool_seed for run in row.runs) for row in board.rows}
    return len(seeds) > 1 and any(row.size < row.run.data.rows for row in board.rows)


def matrix_findings(matrix: Matrix) -> list[Finding]:
    """List the findings over several tasks: the overall winner, each model's results per task, and missing runs."""
    mean = matrix.means[0]
    ranked = [model for model in matrix.models if mean.ranks(model)]
    found = []
    if len(ranked) > 1 and mean.key.higher_is_better is not None:
        winner = has_clear_winner([model.label for model in ranked], mean.tests(ranked), mean.key, mean.of(ranked[0]))
        unclear = [one.part.name for one in mean.scores if rows_below(0, Mean([one]).tests(ranked[:2]), one.key) != [1]]
        details = {
            "over": [one.part.name for one in mean.scores],
            "not_ahead_on": unclear if len(mean.scores) > 1 else [],
        }
        found.append(replace(winner, details={**winner.details, **details}))
        found += ranking_holds(mean, ranked)
    scores = {score.part: score for score in reversed(matrix.scores)}
    for model in matrix.models:
        for part in matrix.parts:
            own = list(_about_a_cell(Cell(model, part), scores[part], len(scores)))
            found += [replace(one, model=model.label, task=part.name) for one in own]
        if missing := [board.title for board in matrix.boards if board not in model.entries]:
            found.append(replace(notice("missing_tasks", tasks=missing), model=model.label))
        found += unverified_checkpoint([entry.run for entry in model.entries.values()])
    for part in matrix.parts:
        own = soundness_findings([Cell(model, part) for model in matrix.models], len(scores))
        found += [replace(one, task=part.name) for one in own]
    for board in matrix.boards:
        found += [replace(one, task=board.title) for one in comparability(board, ())]
    for forms in grouped([part for part in matrix.parts if part.definitions], lambda part: part.definitions[0].name):
        members = [part.definitions[0].tasks for part in forms]
        changed = sorted(frozenset.union(*members) - frozenset.intersection(*members))
        if len(forms) > 1:
            found.append(notice("group_variants", group=forms[0].definitions[0].name, changed=changed))
    return found


def _about_a_cell(cell: Cell, score: Score, tests: int) -> Iterator[Finding]:
    if len(cell.entries) == 1 or cell.part.boards[0].kind == "probe":
        for board, entry in cell.entries.items():
            yield from _about_a_row(board, entry, tests)
    elif cell.entries:
        yield _score(score.key, score.of(cell.model), cell, sum(entry.size for entry in cell.entries.values()))
        flaws = [entry.flaw for entry in cell.entries.values() if entry.flaw]
        for flaw in flaws[:1]:
            yield flawed_answers(replace(flaw, evidence=[f"in {count(len(flaws), 'task')}"]))
        yield from _lost_points(cell, score.key.name, list(cell.entries.values()))
        if not flaws and all(board.kind == "choice" or CHANCE.name in board.keys for board in cell.entries):
            yield from choice_findings(cell, score.key.name, tests)


def incomplete_runs(problems: Sequence[str]) -> list[Finding]:
    """Build a warning for each problem that kept a stored run from being read completely."""
    return [notice("incomplete_run", message=problem) for problem in problems]
