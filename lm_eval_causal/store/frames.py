"""Converts scored answers and probe predictions to pandas data frames."""

from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import TYPE_CHECKING

from lm_eval_causal.core.records import SCALAR_KEYS, Record
from lm_eval_causal.store.predictions import AnyPrediction, cell_of

if TYPE_CHECKING:
    import pandas

_LABELS = ("id", "doc_id", "system", "repeat", "question", "context", "answer")
_FIRST_COLUMNS = (*_LABELS, *SCALAR_KEYS)
_NOT_COLUMNS = ("scores", "ratings", "pool_logprobs_bits", "baseline_logprobs_bits", "chrf_stats", "ter_stats")
_LAST_COLUMNS = tuple(item.name for item in fields(Record) if item.name not in (*_FIRST_COLUMNS, *_NOT_COLUMNS))
_PROBABILITIES = ("option_probabilities", "blind_probabilities")  # properties of a record


def records_frame(records: Sequence[Record]) -> "pandas.DataFrame":
    """Build a data frame with a row per scored answer: text, metrics, ratings (`rating_NAME`) and per-token scores.

    A column that would be empty is left out.
    """
    import pandas

    frame = pandas.DataFrame([_row(record) for record in records])
    float_columns = [name for name in frame if name not in (*_LABELS, *_LAST_COLUMNS, *_PROBABILITIES, "answer_tokens")]
    filled = [name for name in frame if name in ("id", "answer") or any(map(_is_filled, frame[name]))]
    return frame.astype(dict.fromkeys(float_columns, float))[filled]


def _is_filled(value: object) -> bool:
    return bool(value) if isinstance(value, str | list | dict) else value is not None and value == value  # not NaN


def _row(record: Record) -> dict[str, object]:
    row = {name: getattr(record, name) for name in _FIRST_COLUMNS}
    row |= {key: value for key, value in record.scores.items() if key not in _FIRST_COLUMNS}
    row |= {f"rating_{name}": value for name, value in record.ratings.items()}
    row |= {name: getattr(record, name) for name in (*_LAST_COLUMNS, *_PROBABILITIES)}
    return row


def predictions_frame(predictions: Sequence[AnyPrediction]) -> "pandas.DataFrame":
    """Build a data frame of held-out probe items. Column `cell` says if probe, model, both or neither is right."""
    import pandas

    return pandas.DataFrame([asdict(prediction) | {"cell": cell_of(prediction)} for prediction in predictions])
