"""Loads a user's file of multiple-choice items as the data set of the harness task `multiple_choice`."""

import json
import logging
from collections import defaultdict
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import datasets

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.data.formats.reader import read_file
from lm_eval_causal.data.item_files import COLUMN_NAMES, TEST, TRAIN, read_item_rows

log = logging.getLogger(__name__)


def own_items(data_file: str | None = None, encoding: str | None = None, **_: Any) -> dict[str, datasets.Dataset]:
    """Load a user's multiple-choice items as a harness `custom_dataset`. Of any splits, only "test" is evaluated."""
    if not isinstance(data_file, str | Path):
        example = json.dumps({"data_file": "items.csv"})
        raise InputError(f"multiple_choice reads your own items. Name their file: --metadata '{example}'.")
    table = read_file(data_file, encoding=encoding, expected=COLUMN_NAMES)
    splits: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for index, row in enumerate(read_item_rows(table)):
        if len(row.options) > len(ascii_uppercase):
            raise InputError(f"{table.where(index)} has more options than there are letters. Keep at most 26.")
        doc = {"id": row.id, "question": row.prompt.strip(), "options": list(row.options), "answer": row.right}
        splits[row.split or TEST].append(doc)
    if splits[TRAIN]:
        log.warning("The %d items of the split train are not evaluated.", len(splits[TRAIN]))
    return {TEST: datasets.Dataset.from_list(splits[TEST])}
