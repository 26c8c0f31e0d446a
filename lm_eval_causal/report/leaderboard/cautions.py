"""Warnings drawn from the runs of one board: what could make its numbers mislead."""

from collections.abc import Callable, Collection, Iterator

from lm_eval_causal.analysis.findings.written import copies_input, gives_one_answer, tracks_length
from lm_eval_causal.analysis.identity.items import item_keys
from lm_eval_causal.core.records import SCALAR_KEYS, Record
from lm_eval_causal.metrics import cci
from lm_eval_causal.report.leaderboard.boards import Board
from lm_eval_causal.report.leaderboard.entries import Entry
from lm_eval_causal.report.leaderboard.standing import BASELINE_KEYS
from lm_eval_causal.report.render.text import listed, name_of
from lm_eval_causal.store.runs import Run

_AGAINST_BASELINE = ("qaci", "qaci_per_token", "qaci_share")


def is_cut(record: Record, board: Board) -> bool:
    """Whether the answer ran into the length limit."""
    return str(record.answer_tokens) == board.signature.parts["max_new_tokens"]


def cautions(board: Board, shown: Collection[str]) -> list[str]:
    """All the warnings below a board's ranking, which shows the metrics `shown`."""
    if not board.shows_causal_metrics and board.sort not in SCALAR_KEYS:
        return [*_flaws(board), *board.notices, *_different_documents(board), *_cut_prompts(board), *_unlogged(board)]
    return [
        *_flaws(board),
        *_one_answer(board),
        *_copying(board),
        *board.notices,
        *_order(board),
        *comparability(board, shown),
        *_coverage(board),
        *(_baselines(board) if any(key in BASELINE_KEYS for key in shown) else ()),
        *_answers(board),
        *_length(board, shown),
        *_unlogged(board),
    ]


def _unlogged(board: Board) -> Iterator[str]:
    rows = [row.label for row in board.rows if not all(run.records for run in row.runs)]
    if rows and len(board.rows) > 1:
        yield f"Paired tests need each document's scores. Run with --log_samples: {listed(rows)}."


def flaw_warning(row: Entry) -> str:
    """What is wrong with the answers of a row that has a flaw."""
    assert row.flaw
    return f"The answers of {row.label} {row.flaw.summary}: {'; '.join(row.flaw.evidence)}."


def keeps_to_one_answer(row: Entry) -> bool:
    """Whether a sound row gives nearly always the same option or label."""
    clusters = row.sample_mean("answer_tokens").clusters
    return not row.flaw and any(gives_one_answer(run.counts, clusters).answer == "yes" for run in row.runs)


def rewards_the_template(board: Board) -> bool:
    """Whether the ranking's metric also counts what the template and the examples add to an answer's probability."""
    return board.sort in _AGAINST_BASELINE and board.signature.parts["baseline"] == "none"


def copies(row: Entry) -> bool:
    """Whether its answers mostly repeat their input."""
    return copies_input(row.sample_mean("copied_share")).answer == "yes"


def _flaws(board: Board) -> Iterator[str]:
    for row in board.rows:
        if row.flaw:
            yield f"{flaw_warning(row)} It has no rank."


def _one_answer(board: Board) -> Iterator[str]:
    if rows := [row.label for row in board.rows if keeps_to_one_answer(row)]:
        yield f"Nearly all questions get the same option or label from {listed(rows)}."


def _copying(board: Board) -> Iterator[str]:
    copiers = [row for row in board.rows if copies(row) and not row.flaw]
    if rows := [f"{row.label} ({row.value('copied_share'):.0%})" for row in copiers]:
        yield f"Answers are mostly copied from the input, which makes them depend on it: {listed(rows)}."


def _order(board: Board) -> Iterator[str]:
    if board.sort in (key.name for key in cci.KEYS):
        yield "CCI and PMI describe a model: higher is not better."
    if rewards_the_template(board):
        yield f"These runs have baseline=none, so {name_of(board.sort)} includes what the template and examples add."


def _coverage(board: Board) -> Iterator[str]:
    """Empty answers have their own warning."""
    partial = []
    for row in board.rows:
        covered = row.count(board.sort)
        answered = row.size * len(row.runs) - row.total("empty_answers")
        if covered is not None and covered < answered:
            partial.append(f"{row.label} ({covered} of {row.size * len(row.runs)})")
    if partial:
        yield f"{name_of(board.sort)} is undefined for some answers. Its mean covers the rest: {listed(partial)}."


def comparability(board: Board, shown: Collection[str]) -> Iterator[str]:
    """What makes the rows less than strictly comparable in the metrics `shown`."""

    def kinds(key: str) -> int:
        return len({getattr(row.run.model, key) for row in board.rows})

    if kinds("kind") > 1 and any(key in BASELINE_KEYS for key in shown):
        yield (
            "Encoder-decoder and decoder-only models are mixed. The two kinds respond differently to an empty "
            "question, which QACI and QACI share reflect. The pool share uses no baseline."
        )
    known = all(row.run.model.tokenizer_fingerprint for row in board.rows)
    tokenizer_facts = ["tokenizer_fingerprint"] if known else ["tokenizer", "vocab_size"]
    if board.shows_causal_metrics and any(kinds(fact) > 1 for fact in tokenizer_facts):
        yield "The tokenizers differ, so lengths in tokens and values for each token are not strictly comparable."
    earlier = [row.label for row in board.rows if any(run.format_version == 1 for run in row.runs)]
    if earlier and any(run.format_version > 1 for row in board.rows for run in row.runs):
        yield (
            f"Release 0.1 made the runs of {listed(earlier)}, and a later one the others. Some of its numbers were "
            "wrong and have changed: see CHANGELOG.md for the cases, or run these again."
        )
    stale = [row.label for row in board.rows if any(map(_has_stale_reasoning, row.runs))]
    if stale and any(key in ("reasoning_dependence", "settled_step") for key in shown):
        yield (
            f"An earlier release stored {listed(stale)} without samples, so the dependence on reasoning and the "
            "settled step follow its definitions, and count answers that the model would not give. Run these again."
        )
    yield from _different_documents(board)


def _has_stale_reasoning(run: Run) -> bool:
    return run.format_version < 4 and not run.records and run.metrics.get("reasoning_dependence") is not None


def _different_documents(board: Board) -> Iterator[str]:
    if _cover_different_documents(board):
        sizes = sorted({row.size for row in board.rows})
        how = f"{sizes[0]} to {sizes[-1]} of them" if len(sizes) > 1 else "other pool seeds or other questions"
        yield (
            f"The rows cover different documents ({how}), so their means are not strictly comparable. "
            "The paired tests use the shared ones."
        )


def _cover_different_documents(board: Board) -> bool:
    if len({row.size for row in board.rows}) > 1:
        return True
    if len(board.logged) == len(board.rows):
        return len({frozenset(key.item for key in keys) for keys in item_keys([row.items for row in board.rows])}) > 1
    seeds = {tuple(run.pool_seed for run in row.runs) for row in board.rows}
    return len(seeds) > 1 and any(row.size < row.run.data.rows for row in board.rows)


def _baselines(board: Board) -> Iterator[str]:
    rows = [f"{row.label} ({row.poor_baseline})" for row in board.rows if row.poor_baseline]
    if rows:
        yield (
            f"The baseline predicts worse than uniform guessing, which inflates QACI: {listed(rows)}. "
            "Such a row has no rank by QACI, QACI/token or QACI share."
        )


def _tally(board: Board, found: Callable[[Entry], int], out_of: Callable[[Entry], int]) -> str:
    """Each row that has any, as "label (3 of 50)", those with the most first. Empty if none has."""
    rows = sorted((row for row in board.rows if found(row)), key=found, reverse=True)
    return listed(f"{row.label} ({found(row)} of {out_of(row)})" for row in rows)


def _documents(row: Entry) -> int:
    return row.size * len(row.runs)


def _records(row: Entry) -> int:
    return row.count("answers") or 0


def _cut_prompts(board: Board) -> Iterator[str]:
    from_start = board.has_options or "truncation" in board.signature.parts
    if rows := _tally(board, lambda row: row.total("truncated_prompts"), _documents):
        yield f"Long prompts lost the {'start' if from_start else 'end'} of their text: {rows}."


def _answers(board: Board) -> Iterator[str]:
    yield from _cut_prompts(board)
    if rows := _tally(board, lambda row: row.total("truncated_contexts"), _documents):
        yield f"Contexts that were cut have no context scores, and are left out of those means: {rows}."
    if rows := _tally(board, lambda row: row.total("empty_answers"), lambda row: max(_documents(row), _records(row))):
        yield f"Empty answers have no causal metrics, and are left out of those means: {rows}."
    if rows := _tally(board, lambda row: row.count("unfinished_thinking") or 0, _records):
        remedy = "raise max_gen_toks"
        if "decoding_rule" in board.signature.parts:  # as in `hf`, a stop string ends the thinking too
            remedy += """, or give stop strings that the thinking will not hold (--gen_kwargs '{"until": []}')"""
        yield f"Thinking that is unfinished counts as an empty answer against references; {remedy}: {rows}."
    if rows := _tally(board, lambda row: row.count("repetitive_answers") or 0, _records):
        yield f"Some answers mostly repeat themselves, and a loop is easy to predict without the question: {rows}."
    if rows := _tally(board, lambda row: sum(is_cut(record, board) for record in row.records), _records):
        limit = board.signature.parts["max_new_tokens"]
        yield f"Answers ran into the limit of {limit} tokens, which then sets their length: {rows}."


def _length(board: Board, shown: Collection[str]) -> Iterator[str]:
    for key in (key for key in ("qaci_pool_share", "qaci", "qaci_share", "cci") if key in shown):
        tracking = []
        for row in board.logged:
            clusters = [point.cluster for point in row.points]
            found = tracks_length(row.point_column(key), row.point_column("answer_tokens"), clusters)
            if found.answer == "yes":
                tracking.append(f"{row.label} (Spearman {found.estimate:.2f})")
        if tracking:
            yield f"{name_of(key)} mostly tracks the answer's length: {listed(tracking)}."
