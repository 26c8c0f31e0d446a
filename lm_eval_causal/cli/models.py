"""Opens the model that a command's flags name, either locally or on a server."""

from collections.abc import Callable
from typing import Any

from lm_eval_causal.backends.base import Backend
from lm_eval_causal.core.checks import require_count
from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.core.errors import InputError

Flags = dict[str, Any]


def model_loader(
    model: str | None, server: list[str] | None, source: Flags, local: Flags, served: Flags
) -> Callable[[Decoding], tuple[Backend, Any]]:
    """Check the model flags for conflicts, and return a function that loads or connects to the model and its tokenizer.

    `local` holds the flags for a model that is loaded here, `served` those for --server, and `source` those for both.
    """
    if not (model or server):
        raise InputError("No model was named. Give --model, or --server with an SGLang or vLLM server's address.")
    local, served = ({name: value for name, value in one.items() if value is not None} for one in (local, served))
    for name in local if server else served:
        reason = "is for a model that is loaded here, not for --server" if server else "needs --server"
        raise InputError(f"--{name.replace('_', '-')} {reason}. Leave it out.")
    token_budget = local.pop("token_budget", None)
    if token_budget is not None:
        require_count("--token-budget", token_budget)
    tokenizer = served.pop("tokenizer", None)

    def open_model(decoding: Decoding) -> tuple[Backend, Any]:
        if server:
            from lm_eval_causal.backends.served.http import Connection
            from lm_eval_causal.backends.served.loading import connect

            return connect(server, model, Connection(**served), tokenizer=tokenizer, **source)
        from lm_eval_causal.backends.hf.generation import check_settings

        check_settings(decoding)
        return load_local(model or "", token_budget, **local, **source)

    return open_model


def load_local(name: str, token_budget: int | None = None, **loading: Any) -> tuple[Backend, Any]:
    """Load a model with transformers, and return its back end and its tokenizer."""
    from lm_eval_causal.backends.hf.backend import TransformersBackend
    from lm_eval_causal.backends.hf.loading import load

    network, tokenizer, origin = load(name, **loading)
    return TransformersBackend(network, tokenizer, token_budget, **origin), tokenizer
