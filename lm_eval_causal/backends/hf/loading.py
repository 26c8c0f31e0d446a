"""Loading a model and its tokenizer by name, with exactly the checkpoint's weights, in a dtype that is safe for it."""

import gc
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.utils import cached_file, extract_commit_hash

from lm_eval_causal.backends.hf import adapters
from lm_eval_causal.backends.hf.memory import OutOfMemory, explaining_memory
from lm_eval_causal.backends.hf.precision import find_rounding_problem
from lm_eval_causal.core.errors import CausalError, InputError, ModelError

log = logging.getLogger(__name__)

DEFAULT_MODEL = "EleutherAI/pythia-70m"
_DTYPES = ("auto", "float32", "bfloat16", "float16", "float64")  # "auto" is the checkpoint's own


class LoadedModel(NamedTuple):
    """A model, its tokenizer, and the fields of its `ModelDescription` that the model itself does not know."""

    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase
    origin: dict[str, Any]


def default_dtype(device: torch.device) -> str:
    """The dtype to try first. On a CPU, half precision is often slower than float32, so nothing is gained by it."""
    return "float32" if device.type == "cpu" else "auto"


def default_device() -> str:
    """A GPU where there is one."""
    return "cuda" if torch.cuda.is_available() else "cpu"


def load(
    name: str | Path,
    *,
    revision: str | None = None,
    dtype: str | torch.dtype | None = None,
    device: str | None = None,
    trust_remote_code: bool = False,
) -> LoadedModel:
    """Load a model, or a PEFT adapter with its base model.

    Args:
        name: A name on the hub, or a folder.
        revision: A branch, tag or commit. For an adapter it is the adapter's, not its base model's.
        dtype: The dtype of the weights. Without one, `load_in_safe_dtype` chooses.
        device: By default a GPU where there is one. "auto" spreads the model over all GPUs, and leaves what does not
            fit in the CPU's memory.
        trust_remote_code: Whether to run code that comes with the model.
    """
    spreads = device == "auto"
    target = _usable_device(None if spreads else device)
    if isinstance(dtype, str) and dtype not in _DTYPES:
        raise InputError(f"dtype must be one of {', '.join(_DTYPES)}, not {dtype!r}.")
    base = adapters.adapter_base(name, revision)
    own_options = {"revision": revision or "main", "trust_remote_code": trust_remote_code}
    base_options = {**own_options, "revision": "main"} if base else own_options
    placement = {"device_map": "auto"} if spreads else {}

    with _explaining_failure(name):
        config = AutoConfig.from_pretrained(base or name, **base_options)
        auto_class = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
        if base and not adapters.has_tokenizer(name, revision):
            tokenizer = AutoTokenizer.from_pretrained(base, **base_options)
            adapters.apply_own_template(tokenizer, name, revision)
        else:
            tokenizer = AutoTokenizer.from_pretrained(name, **own_options)

    def load_weights(weights_dtype: str | torch.dtype) -> PreTrainedModel:
        with _explaining_failure(name), explaining_memory(f"the weights of {name}"):
            model = load_whole(auto_class, base or name, dtype=weights_dtype, **base_options, **placement)
            if base:
                adapters.fit_embeddings(model, tokenizer, name, revision)
                model.load_adapter(str(name), adapter_kwargs={"revision": revision})
            model.name_or_path = str(name)
            return model if spreads else model.to(target)

    model = load_in_safe_dtype(load_weights, tokenizer, target) if dtype is None else load_weights(dtype)
    return LoadedModel(model, tokenizer, origin(name, revision, base))


def load_in_safe_dtype(
    load_weights: Callable[[str], PreTrainedModel], tokenizer: PreTrainedTokenizerBase, device: torch.device
) -> PreTrainedModel:
    """Load a model for which no dtype was named: in the default dtype, or in float32 if rounding matters in that.

    Args:
        load_weights: Loads the model from its checkpoint in the given dtype. It must keep no reference to the model.
        tokenizer: The model's tokenizer, for the sentence that the check scores.
        device: Where the model will run.
    """
    model = load_weights(default_dtype(device))
    with explaining_memory("a few tokens"):
        problem = find_rounding_problem(model, tokenizer)
    if problem is None:
        return model

    # Converting this copy would keep its rounded weights, where the checkpoint holds more digits than its config says.
    del model
    gc.collect()
    torch.cuda.empty_cache()
    log.info("%s Loading it in float32.", problem)
    try:
        with explaining_memory("the weights"):
            return load_weights("float32")
    except OutOfMemory:
        raise ModelError(
            f"{problem} There is not enough memory to load it in float32. Spread it over several GPUs with --device "
            "auto (in the harness, parallelize=True), run it with --device cpu, or accept the rounding by naming the "
            f"dtype {problem.dtype}."
        ) from None


def load_whole(auto_class: Any, name: str | Path, **options: Any) -> PreTrainedModel:
    """`auto_class.from_pretrained`, but it refuses a checkpoint that lacks weights instead of making them up."""
    model, report = auto_class.from_pretrained(name, output_loading_info=True, **options)
    missing = sorted(report["missing_keys"])
    if missing:
        raise ModelError(
            f"{name} lacks {len(missing)} of the weights of {type(model).__name__}, such as {missing[0]}. "
            "Give a whole language model, with its head."
        )
    return model


def origin(name: str | Path, revision: str | None, base: str | None) -> dict[str, Any]:
    """Where a model came from, as fields of `ModelDescription`.

    Args:
        name: The model, or the adapter or delta weights that were put on `base`.
        revision: As the user named it.
        base: The base model of an adapter or of delta weights; otherwise None.
    """
    return {
        "name": str(name),
        "revision": None if revision == "main" else revision,
        "commit": None if Path(name).is_dir() else _hub_commit(str(name), revision, base),
        "base_model": base,
    }


def _hub_commit(name: str, revision: str | None, base: str | None) -> str | None:
    """The commit that `revision` stood for, read from the path of the downloaded config file."""
    is_adapter = base and adapters.adapter_base(name, revision)
    config_file = cached_file(
        name,
        "adapter_config.json" if is_adapter else "config.json",
        revision=revision,
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=False,
    )
    return extract_commit_hash(config_file, None)


def _usable_device(name: str | None) -> torch.device:
    """The named device, or the default one, after checking that a tensor can be put on it."""
    try:
        device = torch.device(name or default_device())
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"The device {name!r} cannot be used ({error}). Use cpu, auto or one that is here.") from error
    return device


@contextmanager
def _explaining_failure(name: str | Path) -> Iterator[None]:
    """Turn any error in loading into one message. The hub, file formats and model code each raise their own kinds."""
    try:
        yield
    except CausalError:
        raise
    except Exception as error:
        reason = (str(error).strip() or repr(error)).splitlines()[0]
        raise ModelError(
            f"Cannot load the model {str(name)!r}: {reason}\n"
            "Give the name of a causal or encoder-decoder language model on the hub, or a folder that holds one."
        ) from error
