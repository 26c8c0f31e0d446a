"""Causal metrics for language models. The names in `__all__` are public; all else is private.

The start-up hook imports this package in every Python process, so each name is loaded only when it is used. Editors and
type checkers cannot follow that, and read `__init__.pyi` instead.
"""

__version__ = "0.4.0"

_MODULE_OF = {
    "EVALUATE_MODULE": "evaluate_module",
    "CausalCallback": "training.callback",
    "CausalError": "core.errors",
    "CausalTask": "harness.task",
    "Finding": "core.findings",
    "Record": "core.records",
    "Run": "store.runs",
    "Scorer": "scorer",
    "load_runs": "analysis.loading",
}
__all__ = [*_MODULE_OF, "__version__"]


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
