"""Per-model tables in the --use_cache file, since the harness's cache keys omit the model and its arguments."""

import math
import pickle
import re
import sqlite3
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from lm_eval_causal.backends.base import Backend, NotFinite, SampleChecked
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.scoring.cache import Cache
from lm_eval_causal.scoring.reuse import storage_name, with_sample
from lm_eval_causal.store.database import SAMPLE_KEY, CacheTable, load_plain_pickle, table_names

_SERVED_TABLE = re.compile(r"model_(served-[0-9a-f]+)_None")


def open_model_cache(path: Path, backend: Backend, autocast: Any, settings: Mapping[str, Any]) -> tuple[Cache, str]:
    """Open this model's cache table for our requests. Also returns the table name for the harness's own requests.

    Args:
        path: The SQLite file.
        backend: The model.
        autocast: The model's `mixed_precision_dtype`, if any.
        settings: All that changes the result of one of the harness's requests, apart from the weights.
    """
    load = partial(load_plain_pickle, path)
    # Open a separate SQLite connection, since the harness's connection runs in a thread that reports errors late.
    connection = sqlite3.connect(path, timeout=60)
    open_table = partial(CacheTable, path, connection, dump=pickle.dumps, load=load)

    samples = {}
    if isinstance(backend, SampleChecked):
        for name in table_names(path, connection):
            if match := _SERVED_TABLE.fullmatch(name):
                samples[match[1]] = open_table(name).get(SAMPLE_KEY)
    our_table = f"model_{storage_name(backend, backend.fingerprint(), samples)}_{autocast}"
    cache = with_sample(open_table(our_table), backend)
    cache.update({})  # stores the sample requests that identify a served model, to find these tables again

    harness_table = f"{our_table}_harness_{fingerprint(settings)}"
    open_table(harness_table)
    return cache, harness_table


def load_finite(path: Path, stored: bytes) -> Any:
    """Load one result from the harness's cache, and refuse it if it is NaN or infinite."""
    result = load_plain_pickle(path, stored)
    require_finite(result, f"a request that is stored in {path}")
    return result


def require_finite(result: Any, where: str) -> None:
    """Raise `NotFinite` if a result, a float or (log-likelihood, is_greedy), is NaN or infinite. Text results pass."""
    value = result[0] if isinstance(result, tuple | list) and result else result
    if isinstance(value, float) and not math.isfinite(value):
        raise NotFinite(0, where)
