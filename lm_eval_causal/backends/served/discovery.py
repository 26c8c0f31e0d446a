"""Asking a server which program it is, and which model it holds."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lm_eval_causal.backends.served.calls import ServerError
from lm_eval_causal.backends.served.http import Refused
from lm_eval_causal.backends.served.sglang import SGLang
from lm_eval_causal.backends.served.vllm import VLLM
from lm_eval_causal.core.errors import InputError

Dialect = SGLang | VLLM

_DIALECTS: dict[str, type[Dialect]] = {"sglang": SGLang, "vllm": VLLM}  # by the owner that /v1/models names
_UNFIT = {
    "llamacpp": "is llama.cpp's, which gives no log-probabilities for given tokens",
    "me": "is llama-cpp-python, whose log-probabilities for given tokens can be off by one place",
    "library": "is Ollama, which gives no log-probabilities for given tokens",
}
_OTHER = "is neither SGLang nor vLLM. Others, such as `transformers serve`, give no exact values for given tokens"
_REMEDY = "Serve the model with SGLang or vLLM, or run it in process with hf-causal."


def discover(root: str, get: Callable[[str], Any], model: str | None) -> Dialect:
    """Detect whether SGLang or vLLM serves the URL `root`, and return its API adapter. `get` fetches JSON from it."""
    try:
        listing = get("/v1/models")
    except Refused as error:
        if error.status in (401, 403):
            raise
        raise ServerError(f"{error} So it is neither SGLang nor vLLM, or its address is another.") from None
    try:
        models = listing["data"] or [{}]
        if (owner := models[0].get("owned_by")) not in _DIALECTS:
            raise ServerError(f"The server at {root} {_UNFIT.get(owner, _OTHER)}. {_REMEDY}")
        listed = _choose(root, models, model)
        base = next(one for one in models if not one.get("parent")) if listed.get("parent") else listed
        return _DIALECTS[owner](listed, base, get)
    except (LookupError, TypeError, AttributeError, StopIteration) as error:
        raise ServerError(
            f"The server at {root} does not describe its model as SGLang 1.0 and vLLM 0.35 do ({error!r}). {_REMEDY}"
        ) from None


def _choose(root: str, models: Sequence[Mapping[str, Any]], name: str | None) -> Mapping[str, Any]:
    """Pick one of the server's models, by its served name or by the source of its weights."""
    names = ", ".join(one["id"] for one in models)
    if name is None and len({one["root"] for one in models}) > 1:
        raise InputError(f"The server at {root} has several models: {names}. Name one with model=NAME or --model.")
    found = [one for key in ("id", "root") for one in models if name in (None, one[key])]
    if not found:
        raise InputError(f"The server at {root} has no model {name!r}, only {names}. Name one of those, or none.")
    return found[0]
