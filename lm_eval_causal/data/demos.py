"""Loads the bundled data for demo tasks that are ordinary harness YAML tasks, with no custom task class."""

from typing import Any

import datasets

from lm_eval_causal.data.sources import tasks_folder
from lm_eval_causal.store.files import read_jsonl


def choice_demo(**_: Any) -> dict[str, datasets.Dataset]:
    """Load the bundled items, as the `custom_dataset` of the task `choice_demo`."""
    return {"test": datasets.Dataset.from_list(list(read_jsonl(tasks_folder() / "data" / "choice_demo.jsonl")))}
