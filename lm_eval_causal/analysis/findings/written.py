"""Tests whether free-text answers, generated or user-supplied, depend on their input and on their reasoning."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from lm_eval_causal.analysis.boards import POOL_SHARE, Board
from lm_eval_causal.analysis.entries import Entry
from lm_eval_causal.analysis.findings.claims import answer_of, finding, left_out_reasons, nearly_always
from lm_eval_causal.core.findings import Finding
from lm_eval_causal.core.records import Record
from lm_eval_causal.metrics.copied import MOSTLY_COPIED
from lm_eval_causal.metrics.option_scores import CHANCE
from lm_eval_causal.metrics.reasoning import UNLIKELY, WITHOUT_CURVE
from lm_eval_causal.metrics.reasoning_steps import CURVE
from lm_eval_causal.metrics.unsupported import flag_threshold, needs_checking
from lm_eval_causal.stats.basics import Labels, Numbers
from lm_eval_causal.stats.correlation import correlate
from lm_eval_causal.stats.intervals import SampleMean
from lm_eval_causal.store.runs import Metrics

HARDLY_ANY = 0.05  # below this `qaci_pool_share`, an answer hardly depends on its input

_HALF = 0.5
_WEAK = 0.2  # a Spearman's rho below this counts as no correlation
_LITTLE_DEPENDENCE = 0.1  # below this `reasoning_dependence`, answers do not need their reasoning
_MAY_TRACK_LENGTH = ("qaci_pool_share", "qaci", "qaci_share", "cci")
_TRACKS_LENGTH = 0.8  # from this Spearman's rho, a metric mostly tracks the answer's length
_FEWEST_TO_TELL = 10  # the fewest documents for a usable correlation


def written_findings(board: Board, row: Entry) -> Iterator[Finding]:
    """Yield the findings about one model's free-text answers, such as whether they depend on their input."""
    if board.kind == "retrieval" and row.records:
        yield has_answers_to_check(row.records)
    elif board.kind != "retrieval" and row.value(POOL_SHARE) is not None:
        yield depends_on_input(row.mean(POOL_SHARE)).about(board.key(POOL_SHARE))
    # Do not warn about copying in RAG logs, where answers are expected to copy the retrieved passages.
    if board.kind != "retrieval" and row.value("copied_share") is not None:
        yield copies_input(row.mean("copied_share"))
    if board.kind == "written" and board.given and row.records and "reasoning_gain" not in board.keys:
        ids = [record.id for record in ignoring_answers(row.records, board.share)]
        yield Finding("has_unspecific_answers", "yes" if ids else "no", details={"ids": ids}).about(
            board.key(board.share)
        )
    if row.value("reasoning_gain") is not None or row.counts[WITHOUT_CURVE]:
        found = needs_reasoning(row.mean("reasoning_dependence"), row.records)
        reasons = {"unlikely": row.counts[UNLIKELY], "left_out": left_out_reasons(row, CURVE)}
        yield replace(found, details={**found.details, **reasons})
    if CHANCE.name not in row.keys:  # in multiple choice, `favours_one_label` reports this
        yield gives_one_answer(row.counts, row.mean("answer_tokens").clusters or row.size)
    if board.kind == "written":
        yield from _from_correlations(board, row.run.metrics)
    if row.documents and board.sort in _MAY_TRACK_LENGTH:
        clusters = [point.cluster for point in row.points]
        yield tracks_length(row.point_column(board.sort), row.point_column("answer_tokens"), clusters).about(
            board.key(board.sort)
        )


def _from_correlations(board: Board, table: Metrics) -> Iterator[Finding]:
    """Decide from stored correlations whether the influence metrics (QACI for the question, CCI for earlier tokens)
    track answer quality and the questions' level of difficulty or length.
    """
    against = next((name for name in board.main_quality if f"spearman_qaci_{name}" in table), None)
    if against:
        found = _correlation("tracks_quality", table, f"spearman_qaci_{against}")
        is_inverse = found.answer == "yes" and ((found.estimate or 0) > 0) != board.key(against).higher_is_better
        yield replace(found, answer="no" if is_inverse else found.answer, details={"against": board.key(against).label})
    trends = [name for name in ("cci", "qaci") if f"spearman_{name}_level" in table]
    for name in trends:
        found = _correlation("changes_with_level", table, f"spearman_{name}_level")
        at_fixed_length = _correlation("", table, f"partial_spearman_{name}_level")
        is_kept = at_fixed_length.answer == "yes" and (at_fixed_length.estimate or 0) * (found.estimate or 0) > 0
        yield replace(found, details={"beyond_length": is_kept}).about(board.key(name))


def _correlation(kind: str, table: Metrics, name: str) -> Finding:
    """Decide whether a stored correlation is real: "yes" if its interval excludes 0, "no" if the interval is near 0."""
    r, lo, hi = (table.get(name + end) for end in ("", "_lo", "_hi"))
    if lo is None or hi is None:
        return Finding(kind, "unclear", r)
    return Finding(kind, answer_of(lo > 0 or hi < 0, max(-lo, hi) < _WEAK), r, lo, hi)


def ignoring_answers(records: Sequence[Record], share: str) -> list[Record]:
    """Select the answers that hardly depend on their question, least dependent first. `share` names the metric."""
    found = [record for record in records if (value := getattr(record, share)) is not None and value < HARDLY_ANY]
    return sorted(found, key=lambda record: getattr(record, share))


def depends_on_input(share: SampleMean) -> Finding:
    """Decide whether answers depend on their input, from a 0-to-1 score of how specific to it they are.
    `share` is the mean of that score, `qaci_pool_share`. "No" means that the mean is below `HARDLY_ANY`.
    """
    return finding("depends_on_input", answer_of(share.is_above(HARDLY_ANY), share.is_below(HARDLY_ANY)), share)


def copies_input(copied: SampleMean) -> Finding:
    """Decide whether the answers mostly copy their input, from the mean share of copied text (`copied_share`)."""
    is_shown = (copied.value or 0) >= MOSTLY_COPIED and copied.is_above(_HALF)
    return finding("copies_input", answer_of(is_shown, copied.is_below(_HALF)), copied)


def gives_one_answer(counts: Mapping[str, int], clusters: int) -> Finding:
    """Decide whether nearly all distinct questions get the same answer. `clusters` is the effective sample size."""
    return nearly_always("gives_one_answer", counts.get("alike_answers", 0), counts.get("questions", 0), clusters)


def tracks_length(values: Numbers, lengths: Numbers, clusters: Labels | None = None) -> Finding:
    """Decide whether a metric is strongly rank-correlated (Spearman) with answer length, positively or negatively."""
    found = correlate(values, lengths, "spearman", clusters=clusters)
    if found.r is None or found.n < _FEWEST_TO_TELL:
        return Finding("tracks_length", "unclear", found.r)
    if found.lo is None or found.hi is None:
        return Finding("tracks_length", answer_of(abs(found.r) == 1, False), found.r)
    is_shown = abs(found.r) >= _TRACKS_LENGTH and (found.lo > _HALF or found.hi < -_HALF)
    is_refuted = found.lo > -_HALF and found.hi < _HALF
    return Finding("tracks_length", answer_of(is_shown, is_refuted), found.r, found.lo, found.hi)


def needs_reasoning(dependence: SampleMean, records: Sequence[Record]) -> Finding:
    """Decide whether final answers depend on their reasoning steps, skipping answers with no measured dependence."""
    measured = [record for record in records if record.reasoning_dependence is not None]
    details = {
        "measured": len(measured),
        "settled_at_once": [record.id for record in measured if record.settled_step == 0],
        "settled_when_stated": sum(record.settled_step == record.stated_step for record in measured),
    }
    answer = answer_of(dependence.is_above(_LITTLE_DEPENDENCE), dependence.is_below(_LITTLE_DEPENDENCE))
    return finding("needs_reasoning", answer, dependence, details)


def unsupported_answers(records: Sequence[Record]) -> list[Record]:
    """Select the answers that their retrieved passages do not seem to support, the least supported first."""
    return sorted(
        filter(partial(needs_checking, threshold=flag_threshold(records)), records),
        key=lambda record: -(record.unsupported or 0),
    )


def has_answers_to_check(records: Sequence[Record]) -> Finding:
    """List the answers that their retrieved passages may not support, for a person to review.
    An empty list is reported as "unclear", never "no", since the detector can miss an error.
    """
    checked = [record for record in records if record.unsupported is not None]
    ids = [record.id for record in unsupported_answers(checked)]
    details = {"ids": ids, "checked": len(checked), "not_checked": len(records) - len(checked)}
    return Finding("has_answers_to_check", "yes" if ids else "unclear", details=details)
