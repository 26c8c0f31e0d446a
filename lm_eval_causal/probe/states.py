"""Access to a model's hidden states, for the yes/no probe and the multiple-choice probe."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

from lm_eval_causal.backends.base import StateBackend, naming_requests
from lm_eval_causal.core.errors import NEEDS_STATES, InputError
from lm_eval_causal.data.formats.data_file import quoted
from lm_eval_causal.scoring.model import LanguageModel


def state_backend(model: LanguageModel) -> StateBackend:
    """Return the model's back end, or raise `InputError` if it cannot give hidden states."""
    if not isinstance(model.backend, StateBackend):
        raise InputError(f"The probe {NEEDS_STATES} Use --model hf-causal.")
    model.backend.layer_count()
    return model.backend


def naming_items(names: Sequence[str]) -> AbstractContextManager[None]:
    """Add the failing item's name to any NaN error raised in this block. `names` has an item name for each request."""
    return naming_requests(lambda index: f"the item {quoted([names[index]])}")
