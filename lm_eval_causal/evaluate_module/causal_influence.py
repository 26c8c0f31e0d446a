"""CCI and QACI as a Hugging Face `evaluate` metric. `evaluate` copies this file, so it holds no logic of its own."""

import json
from typing import Any

import datasets
import evaluate

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.records import CURVE_KEYS, SOURCE_KEYS, TRACE_KEYS
from lm_eval_causal.scorer import Scorer
from lm_eval_causal.stats.means import average

_LOADING = ("revision", "dtype", "device", "trust_remote_code", "token_budget")
_INPUTS = """
Args:
    questions: the prompts.
    predictions: an answer to each.
    references: for ROUGE-L, chrF and TER, a text or a list of texts for each. Optional.
    model: a name on the hub, a folder, or a `Scorer`.
    Any option of `Scorer.from_pretrained`, such as device, or of `Scorer.score`,
        such as contexts, attribute, pool_size, template or chat.
Returns:
    Each metric and trace as a list with an entry for each answer, and each metric's mean as `mean_<key>`.
"""


class CausalInfluence(evaluate.Metric):
    def _info(self) -> Any:
        return evaluate.MetricInfo(
            description="How much of an answer is driven by its question (QACI) and its own earlier words (CCI).",
            citation="Xiao, Wang and Chao: Bridging Internal Consistency and External Alignment.",
            inputs_description=_INPUTS,
            features=datasets.Features(
                dict.fromkeys(("questions", "predictions", "references"), datasets.Value("string"))
            ),
        )

    def add(self, *, prediction: Any = None, reference: Any = None, **inputs: Any) -> None:
        """Add one answer."""
        self.add_batch(predictions=[prediction], references=[reference], **{key: [one] for key, one in inputs.items()})

    def add_batch(self, *, predictions: Any = None, references: Any = None, **inputs: Any) -> None:
        """Add several answers. References are optional and may be lists, so they are stored as JSON in one column."""
        references = [None] * len(predictions) if references is None else references
        super().add_batch(predictions=predictions, references=[json.dumps(one) for one in references], **inputs)

    def _compute(self, questions: Any, predictions: Any, references: Any, model: Any, **options: Any) -> dict[str, Any]:
        loading = {name: options.pop(name) for name in _LOADING if name in options}
        if loading and isinstance(model, Scorer):
            raise InputError(f"{', '.join(loading)} cannot change a Scorer that is loaded. Give model a name instead.")
        scorer = model if isinstance(model, Scorer) else Scorer.from_pretrained(model, **loading)
        records = scorer.score(questions, predictions, references=map(json.loads, references), **options)
        rows = [
            record.values() | {key: getattr(record, key) for key in (*TRACE_KEYS, *SOURCE_KEYS, *CURVE_KEYS)}
            for record in records
        ]
        columns = {key: [row[key] for row in rows] for key in rows[0]}
        return columns | {f"mean_{key}": average(columns[key]) for key in records[0].values()}
