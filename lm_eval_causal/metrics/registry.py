"""Every metric of this folder, found by its file, and every key."""

from importlib import import_module
from pkgutil import iter_modules
from typing import cast

from lm_eval_causal import metrics
from lm_eval_causal.core.records import SCALAR_KEYS
from lm_eval_causal.metrics.base import Key, Metric
from lm_eval_causal.metrics.reference.keys import REFERENCE_KEYS

_MODULES = [import_module(f"{metrics.__name__}.{found.name}") for found in iter_modules(metrics.__path__)]
METRICS = [cast(Metric, module) for module in _MODULES if hasattr(module, "compute")]

_DECLARED = {key.name: key for metric in METRICS for key in metric.KEYS}
CAUSAL_KEYS = [_DECLARED[name] for name in SCALAR_KEYS]
CONTEXT_KEYS = [key.name for key in CAUSAL_KEYS if key.needs_context]
SHOWN_KEYS = sorted((key for key in CAUSAL_KEYS if key.column), key=lambda key: key.column or 0)
KEYS: dict[str, Key] = {key.name: key for key in (*CAUSAL_KEYS, *REFERENCE_KEYS)}
