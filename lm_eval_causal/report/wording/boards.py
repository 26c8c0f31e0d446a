"""The wording of scores, rankings, and the warnings about runs that could mislead."""

from lm_eval_causal.analysis.identity.tasks import IN_SAMPLES
from lm_eval_causal.core.findings import Finding
from lm_eval_causal.report.render.text import fixed
from lm_eval_causal.report.wording.base import MOST_NAMES, fill, headline, metric_name, question, stated, warning
from lm_eval_causal.text.phrases import count, is_quotable, listed

_DEFINITIONS = " The metrics' definitions changed between them, as CHANGELOG.md says. Run the older ones again"
_TALLY = "{times:,} of {out_of:,}"


def _score(found: Finding) -> str:
    details = found.details
    if found.estimate is None:
        return f"no answer has a {metric_name(found)}."
    of = f"{details['covered']:,} of " if 0 < details["covered"] < details["documents"] else ""
    if beside := details.get("beside"):  # `qaci_pool_share` is reported in its own finding, so show the others
        values = listed(f"{label} {fixed(value, 1)}{unit and ' '}{unit}" for label, value, unit in beside)
        flaw = f" The answers {details['flaw']}." if details.get("flaw") else ""
        return f"{values}, on {count(details['documents'], 'item')}.{flaw}"
    text = f"{metric_name(found)} {stated(found, details['unit'])} on {of}{count(details['documents'], 'item')}."
    return text if details["chance"] is None else f"{text} Chance is {details['chance']:.0%}."


def _winner(found: Finding) -> str:
    (first, *others), tied, untested = (found.details[name] for name in ("ranked", "tied", "untested"))
    value = f"{metric_name(found)} {stated(found)}"
    if over := found.details.get("over"):
        value += f", {'averaged over' if len(over) > 1 else 'on'} {listed(over, MOST_NAMES)}"
    if not others:
        return f"Only {first} has a rank: {value}."
    if found.answer == "yes":
        text = (
            f"{first} ranks first: {value}. Its lead over "
            f"{others[0] if len(others) == 1 else 'all the others'} is significant."
        )
        unclear = found.details.get("not_ahead_on")
        return f"{text} It is not clearly ahead on {listed(unclear, MOST_NAMES)}." if unclear else text
    if tied:
        tie = listed([first, *tied], MOST_NAMES)
        return f"No clear winner: {tie} cannot be told apart. {first} comes first, with {value}."
    return (
        f"{first} leads with {value}, but no paired test says whether that is chance "
        f"against {listed(untested, MOST_NAMES)}."
    )


def _orders_alike(found: Finding) -> str:
    if found.details["same_order"]:
        return "It puts these rows in the same order."
    return fill("It puts {first} first", found) + ("." if found.estimate is None else f" (Spearman {stated(found)}).")


def in_words(found: Finding, here: str, there: str) -> str:
    """Describe how two runs' settings differ. `here` and `there` name the runs, as in "in BASE" and "in NEW"."""
    clauses = []
    for name, (ours, theirs) in found.details["differences"].items():
        if name in IN_SAMPLES:
            clauses.append(f"the configs agree, but the {name} differ ({ours})")
        elif is_quotable(ours) and is_quotable(theirs):
            clauses.append(f"{name} is {ours} {here} and {theirs} {there}")
        else:
            clauses.append(f"{name} differs")
    return "; ".join(clauses) + (f".{_DEFINITIONS}" if "version" in found.details["differences"] else "")


def _replaced(found: Finding) -> str:
    rule = "the fullest counts, and then the newest" if found.details["fullest_first"] else "the newest counts"
    return f"Left out older runs of the same model, signature and documents, as {rule}"


def _group_variants(found: Finding) -> str:
    how = "its members differ in {changed}" if found.details["changed"] else "its settings or its weighting differ"
    return fill(f"The group {{group}} has several columns, as {how} between runs", found)


BOARD_WORDINGS = {
    "has_score": headline(_score),
    "has_clear_winner": headline(_winner),
    "orders_alike": question("Does {metric} agree?", _orders_alike),
    "flawed_answers": warning("The answers {summary}, so they have no rank", "{evidence}"),
    "truncated_prompts": warning("Long prompts were cut to fit", _TALLY),
    "truncated_contexts": warning("Contexts that were cut have no context scores", _TALLY),
    "empty_answers": warning("Empty answers are left out of the causal metrics", _TALLY),
    "unfinished_thinking": warning("Answers end while thinking, and count as empty", _TALLY),
    "repetitive_answers": warning("Answers repeat themselves in a loop", _TALLY),
    "answers_at_limit": warning("Answers ran into the limit of {limit} tokens", _TALLY),
    "poor_baseline": warning(
        "The baseline predicts worse than uniform guessing, which inflates QACI, so QACI gives no rank",
        "{bits:.1f} bits a token against {uniform:.1f}",
    ),
    "other_sort": warning("These runs have no {wanted}, so they are sorted by {metric}"),
    "no_pool_share": warning(
        "Not every run has a pool share, which needs a pool of unrelated questions. The order is by {metric}"
    ),
    "describes_only": warning("{metric} describes a model: higher is not better"),
    "rewards_template": warning("With baseline=none, {metric} includes what the template and the examples add"),
    "few_documents": warning("So few documents give rough means", "{documents}"),
    "without_samples": warning("Paired tests need each document's scores, which {rows} lack"),
    "mixed_architectures": warning(
        "Encoder-decoder and decoder-only models are mixed. They respond differently to an empty question, "
        "which QACI reflects and the pool share does not"
    ),
    "different_tokenizers": warning(
        "The tokenizers differ, so lengths and values per token are not strictly comparable"
    ),
    "different_documents": warning(
        "The rows cover different documents, so only the paired tests are strictly comparable", "{sizes} of them"
    ),
    "ranked_on_shared": warning(
        "The rows are ranked on the documents that all of them have", "{shared:,} of up to {most:,}"
    ),
    "ranked_apart": warning(
        lambda found: f"Not ranked with the task's other runs: {in_words(found, 'here', 'elsewhere')}"
    ),
    "replaced_runs": warning(_replaced, "{paths}"),
    "unverified_checkpoint": warning(
        "The logs cannot tell whether {path} held the same checkpoint in each run, "
        "and the runs are taken for one model's"
    ),
    "outdated_keys": warning("Values with an earlier definition are left out", "{keys}"),
    "outdated_run": warning("{caution}"),
    "incomplete_run": warning("{message}"),
    "missing_tasks": warning("A model has no mean where it lacks a task", "{tasks}"),
    "group_variants": warning(_group_variants),
}
