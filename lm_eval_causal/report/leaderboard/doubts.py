"""The last line of a verdict on written answers: what to distrust, or else what was checked."""

from collections.abc import Iterator, Sequence

from lm_eval_causal.analysis.findings.written import depends_on_input
from lm_eval_causal.report.leaderboard.boards import POOL_SHARE, Board
from lm_eval_causal.report.leaderboard.cautions import copies, keeps_to_one_answer, rewards_the_template
from lm_eval_causal.report.leaderboard.entries import Entry
from lm_eval_causal.report.leaderboard.grouping import grouped
from lm_eval_causal.report.leaderboard.standing import BASELINE_KEYS
from lm_eval_causal.report.render.text import listed, name_of

_FEW_DOCUMENTS = 20
# For each count of a run: how to say that there are some, and how to say that there are none.
_COUNTED = {
    "empty_answers": ("answers are empty", "is empty"),
    "unfinished_thinking": ("answers end while thinking", None),
    "repetitive_answers": ("answers repeat themselves in a loop", "loops"),
    "truncated_prompts": ("prompts were shortened to fit", "had its prompt cut"),
}


def doubts_line(board: Board) -> str:
    """It never vouches for more than was counted."""
    doubts = [*_about_answers(board), *_about_the_ranking(board)]
    if doubts:
        return f"Keep in mind: {'; '.join(doubts)}."
    absent = [
        none for name, (_, none) in _COUNTED.items() if none and all(_count(row, name) == 0 for row in board.rows)
    ]
    checked = f"No answer {listed(absent).replace(' and ', ' or ')}. " if absent else ""
    if board.ranks_by_own_metric:  # the task has marked them
        return checked.rstrip()
    return f"{checked}Whether the answers are true was not checked."


def _count(row: Entry, name: str) -> int | None:
    """None where the run does not say."""
    return row.total(name) if name in row.run.metrics else row.count(name)


def _naming(board: Board, rows: Sequence[Entry], doubt: str) -> Iterator[str]:
    """The doubt, if it holds for any of the rows, and with their names where the board has several."""
    if rows and len(board.rows) > 1:
        yield f"for {listed((row.label for row in rows), most=4)}, {doubt}"
    elif rows:
        yield doubt


def _about_answers(board: Board) -> Iterator[str]:
    for rows in grouped([row for row in board.rows if row.flaw], lambda row: row.flaw and row.flaw.kind):
        flaw = rows[0].flaw
        assert flaw
        evidence = f": {flaw.evidence[0]}" if len(rows) == 1 else ""
        yield from _naming(board, rows, f"the answers {flaw.summary}{evidence}")
    sound = [row for row in board.rows if not row.flaw]
    alike = [row for row in sound if keeps_to_one_answer(row)]
    yield from _naming(board, alike, "nearly all questions get the same answer")
    if not board.is_retrieval_log:  # whose answers should come from their passages, and may well share a question
        unspecific = [row for row in sound if depends_on_input(row.sample_mean(POOL_SHARE)).answer == "no"]
        yield from _naming(board, unspecific, "the answers hardly depend on their question")
        copiers = [row for row in sound if copies(row)]
        yield from _naming(board, copiers, "the answers mostly copy their input, which scores high")
    for name, (some, _) in _COUNTED.items():
        rows = [row for row in sound if _count(row, name)]
        how_many = f"{_count(rows[0], name)} of {rows[0].answers}" if len(rows) == 1 else "some"
        yield from _naming(board, rows, f"{how_many} {some}")


def _about_the_ranking(board: Board) -> Iterator[str]:
    if rewards_the_template(board):
        yield f"with baseline=none, a canned reply also scores high on {name_of(board.sort)}"
    if board.sort in BASELINE_KEYS:
        inflated = [row for row in board.rows if row.poor_baseline]
        yield from _naming(board, inflated, f"a baseline worse than guessing inflates {name_of(board.sort)}")
    sizes = {row.size for row in board.rows}
    if len(sizes) > 1:
        yield f"the {board.noun}s cover different documents"
    if min(sizes) < _FEW_DOCUMENTS:
        yield f"so few documents ({min(sizes)}) give rough means"
