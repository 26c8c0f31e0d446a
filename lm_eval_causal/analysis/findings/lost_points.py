"""Findings about a generative task with graded answers: why points were lost, and what to change."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from lm_eval_causal.analysis.entries import Entry
from lm_eval_causal.analysis.findings.claims import MARGIN, Scores, answer_of, finding, left_out_reasons, share_of
from lm_eval_causal.core.findings import Answer, Finding
from lm_eval_causal.core.keys import Key
from lm_eval_causal.core.records import Record
from lm_eval_causal.metrics.check_counts import CAUSE, UNKNOWN_ENDINGS, counts_of
from lm_eval_causal.metrics.outcomes import FORCED, GUESSED, LOST, MISCREDITED, REGRADED, REGRADING, UNANSWERED
from lm_eval_causal.stats.intervals import SampleMean

_LARGE = 0.02  # a cause of lost points is reported if it affects at least this share of the documents
_EXCERPT = 70  # the characters that are quoted from an example answer
_KINDS = {
    "misread": "misreads_answers",
    "cut_off": "cuts_off_answers",
    "no_answer": "gives_no_answer",
    "miscredited": "credits_wrong_answers",
}
_LONGER = "Raise the limit with --gen_kwargs max_gen_toks=N."
_REMEDIES = {
    "length_limit": _LONGER,
    "unfinished_text": "Raise the limit with --gen_kwargs max_gen_toks=N, and check the stop strings.",
    "stop_string": "A stop string ends them: set others with --gen_kwargs until=TEXT.",
    "unclosed_thinking": "They end while thinking: raise max_gen_toks, or set enable_thinking=False.",
    "thinking": "The filter reads the thinking: set think_end_token in --model_args.",
    "own_question": "The model goes on to a question of its own: add a stop string{or_chat}.",
    "several_answers": "Ask for one final answer in the prompt.",
    "empty": "Try --num_fewshot{or_chat}, and check the stop strings.",
    "": "Show it what is asked for, with --num_fewshot{or_chat}.",
}


def lost_point_findings(scores: Scores, key: Key, entries: Sequence[Entry]) -> Iterator[Finding]:
    """Explain why answers score as wrong on the accuracy `key`, such as by being cut off or misread by its filter.
    `key` may be under any of the task's filters. The leaderboard rows `entries` supply example answers.
    """
    shares = {
        outcome: scores.mean(lost.of(key.name)) for outcome, lost in (LOST | {"miscredited": MISCREDITED}).items()
    }
    if shares["wrong"].value is None:
        return
    regraded = scores.mean(REGRADED.of(key.name))
    details = {
        "shares": {outcome: share.value for outcome, share in shares.items() if share.value is not None},
        "is_judged_from_text": bool(scores.counts[UNKNOWN_ENDINGS]),
        "not_regraded": next(iter(left_out_reasons(scores, REGRADING)), None) if regraded.value is None else None,
    }
    answer: Answer = "yes" if any(shares[outcome].value for outcome in LOST) else "no"
    yield finding("loses_points", answer, regraded, details).about(key)
    for outcome in sorted(_KINDS, key=lambda outcome: -(shares[outcome].value or 0)):
        if shares[outcome].value is not None:
            yield _large_cause(outcome, shares[outcome], scores, key, entries).about(key)
    unanswered = sum(shares[outcome].value or 0 for outcome in UNANSWERED)
    if unanswered and scores.mean(FORCED.of(key.name)).value is not None:
        yield forcing_beats_guessing(scores, key.name, unanswered).about(key)


def _large_cause(outcome: str, share: SampleMean, scores: Scores, key: Key, entries: Sequence[Entry]) -> Finding:
    """Decide whether an outcome, such as a cut-off answer, affects many documents. A threshold decides, not a test."""
    if (share.value or 0) < _LARGE:
        return finding(_KINDS[outcome], "no", share)
    filter_name = key.name.partition(",")[2]
    counted = counts_of(scores.counts, CAUSE).items()
    causes = Counter({cause: n for (own, cause, under), n in counted if (own, under) == (outcome, filter_name)})
    causes[""] = round((share.value or 0) * share.n) - causes.total()
    cause = causes.most_common(1)[0][0]
    under_filter = (record.under(filter_name) for entry in entries for record in entry.records)
    example = next((one for one in under_filter if (one.outcome, one.cause or "") == (outcome, cause)), None)
    found = finding(_KINDS[outcome], "yes", share, {"cause": cause, "example": example and _example(example)})
    or_chat = "" if entries[0].run.model.prompt_variant == "chat" else " or --apply_chat_template"
    is_the_filter = cause == "filter" or (not cause and outcome in ("misread", "miscredited"))
    return replace(
        found, remedy=_filter_remedy(scores, key) if is_the_filter else _REMEDIES[cause].format(or_chat=or_chat)
    )


def _filter_remedy(scores: Scores, key: Key) -> str:
    """Suggest the task's most accurate answer-extraction filter, if it more than halves the grading errors of `key`.
    Otherwise suggest the regraded accuracy, which uses the answer that each response states.
    """
    metric = key.name.partition(",")[0]
    errors = {
        name: sum(scores.mean(lost.of(name)).value or 0 for lost in (LOST["misread"], MISCREDITED))
        for name in scores.keys
        if name.partition(",")[0] == metric and scores.mean(MISCREDITED.of(name)).value is not None
    }
    best = min(errors, key=errors.__getitem__, default=key.name)
    if 2 * errors.get(best, 0) < errors.get(key.name, 0):
        return f"Another of the task's filters errs less: use --sort {best}."
    return (
        f"Change the task's filter, or ask for its format in the prompt. Meanwhile, use --sort {REGRADED.of(key.name)}."
    )


def _example(record: Record) -> dict[str, Any]:
    """Build an example for the report: the passage of a response that states its answer, or else the response's end."""
    text = record.answer
    end = min(len(text), record.stated_span[1] + _EXCERPT // 3) if record.stated_span else len(text)
    start = max(end - _EXCERPT, 0)
    excerpt = ("…" if start else "") + " ".join(text[start:end].split()) + ("…" if end < len(text) else "")
    # If the reference is a worked solution, its last line holds the final answer.
    target = record.references[0].strip().rpartition("\n")[2] if record.references else ""
    return {
        "id": record.id,
        "text": excerpt,
        "target": target,
        "extracted": record.extracted,
        "stated": record.stated_answer,
    }


def forcing_beats_guessing(scores: Scores, key: str, unanswered: float) -> Finding:
    """Decide whether making the model answer beats guessing, on the documents where it first gave no final answer.
    `unanswered` is the share of such documents.
    """
    regraded, forced, guessed = (scores.mean(one.of(key)) for one in (REGRADED, FORCED, GUESSED))
    recovered, chance = (
        min(max(((one.value or 0) - (regraded.value or 0)) / unanswered, 0), 1) for one in (forced, guessed)
    )
    items = max(round(unanswered * forced.n), 1)
    share = share_of(recovered, items)
    level = max(chance, MARGIN)  # even a guessed number is right now and then
    answer = answer_of(share.is_above(level), share.is_below(level + MARGIN))
    return finding(
        "forcing_beats_guessing", answer, forced, {"items": items, "guessed": guessed.value, "recovered": recovered}
    )
