"""Whether the ranking of the models holds when answers are regraded, options reordered or the format changed."""

from collections.abc import Collection, Iterator, Sequence
from itertools import combinations

from lm_eval_causal.analysis.findings.claims import answer_of
from lm_eval_causal.analysis.matrix import Mean, Score
from lm_eval_causal.analysis.ranking import ALPHA, PairTest
from lm_eval_causal.analysis.table import Model
from lm_eval_causal.core.findings import Finding
from lm_eval_causal.metrics.formats import VARIANTS
from lm_eval_causal.metrics.order import REORDERED
from lm_eval_causal.metrics.outcomes import REGRADED

_CHANGED_SCORES = {"regraded": REGRADED, "reordered": REORDERED} | {
    name: score for name, (score, _) in VARIANTS.items()
}


def ranking_holds(mean: Mean, ranked: Sequence[Model]) -> Iterator[Finding]:
    """Rank the models again by each alternative accuracy (regraded, reordered, reformatted) that they all have.

    Regrading covers every document, so any change in the order counts. The others cover a sample, so a model has
    to be significantly ahead of one that was ranked above it.
    """
    means = {
        name: Mean([Score(score.part, key.of(score.key.name)) for score in mean.scores])
        for name, key in _CHANGED_SCORES.items()
        if all(key.of(score.key.name) in score.part.keys for score in mean.scores)
    }
    results: dict[str, list[str]] = {"holds": [], "unclear": []}
    changes = {}
    for name, changed in means.items():
        values = [value for model in ranked if (value := changed.of(model).value) is not None]
        if len(values) < len(ranked):
            continue
        swapped = {(a, b) for a, b in combinations(range(len(ranked)), 2) if values[a] < values[b]}
        if swapped and (name == "regraded" or _is_shown(swapped, changed.tests(ranked), len(means))):
            changes[name] = [ranked[place].label for place in sorted(range(len(ranked)), key=lambda one: -values[one])]
        else:
            results["unclear" if swapped else "holds"].append(name)
    if changes or any(results.values()):
        answer = answer_of(not changes and not results["unclear"], bool(changes))
        yield Finding("ranking_holds", answer, details={**results, "changes": changes})


def _is_shown(swapped: Collection[tuple[int, int]], tests: Sequence[PairTest], checks: int) -> bool:
    return any(
        (test.first, test.second) in swapped and (test.difference.value or 0) < 0 and test.p_holm * checks < ALPHA
        for test in tests
        if test.p_holm is not None
    )
