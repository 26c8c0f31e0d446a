"""CCI and QACI as a Hugging Face `evaluate` metric. `evaluate` copies this file, so it holds no logic of its own."""

from typing import Any

import datasets
import evaluate

from lm_eval_causal.core.records import SCALAR_KEYS, TRACE_KEYS
from lm_eval_causal.scorer import Scorer
from lm_eval_causal.stats.means import average

_INPUTS = """
Args:
    questions: the prompts.
    predictions: an answer to each.
    model: a name on the hub, a folder, or a `Scorer`.
    Any option of `Scorer.score`, such as pool_size, baseline, template or chat.
Returns:
    Each metric and trace as a list with an entry for each answer, and each metric's mean as `mean_<key>`.
"""


class CausalInfluence(evaluate.Metric):
    def _info(self) -> Any:
        return evaluate.MetricInfo(
            description="How much of an answer is driven by its question (QACI) and its own earlier words (CCI).",
            citation="Xiao, Wang and Chao: Bridging Internal Consistency and External Alignment.",
            inputs_description=_INPUTS,
            features=datasets.Features({name: datasets.Value("string") for name in ("questions", "predictions")}),
        )

    def _compute(self, questions: list[str], predictions: list[str], model: Any, **options: Any) -> dict[str, Any]:
        scorer = model if isinstance(model, Scorer) else Scorer.from_pretrained(model)
        records = scorer.score(questions, predictions, **options)
        columns = {key: [getattr(record, key) for record in records] for key in (*SCALAR_KEYS, *TRACE_KEYS)}
        return columns | {f"mean_{key}": average(columns[key]) for key in SCALAR_KEYS}
