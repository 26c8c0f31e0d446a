"""Loading a model and its tokenizer by name, with exactly the checkpoint's weights, in a dtype that is safe for it."""

import gc
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.utils import extract_commit_hash

from lm_eval_causal.backends.hf import adapters
from lm_eval_causal.backends.hf.configs import is_quantised
from lm_eval_causal.backends.hf.devices import profile_of
from lm_eval_causal.backends.hf.memory import OutOfMemory, explaining_memory, free_bytes_by_device, is_sharded
from lm_eval_causal.backends.hf.precision import find_rounding_problem
from lm_eval_causal.backends.model_files import find_model_file
from lm_eval_causal.core.errors import CausalError, InputError, ModelError

log = logging.getLogger(__name__)

DEFAULT_MODEL = "EleutherAI/pythia-70m"
_DTYPES = ("auto", "float32", "bfloat16", "float16", "float64")  # "auto" is the checkpoint's own
_FLOAT32_SHARE = 0.5  # of a device's memory, that weights may take in float32 where half precision would run too


class LoadedModel(NamedTuple):
    """A model, its tokenizer, and the fields of its `ModelDescription` that the model itself does not know."""

    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase
    origin: dict[str, Any]


def default_device() -> str:
    """Return "cuda" if a GPU is available, and otherwise "cpu"."""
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
    placement = {"device_map": "auto" if spreads else {"": str(target)}}  # by which a quantiser picks its kernels

    with _explaining_failure(name):
        config = AutoConfig.from_pretrained(base or name, **base_options)
        auto_class = AutoModelForSeq2SeqLM if config.is_encoder_decoder else decoder_class(config)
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
            return model

    model = load_in_safe_dtype(load_weights, tokenizer, target, config) if dtype is None else load_weights(dtype)
    return LoadedModel(model, tokenizer, origin(name, revision, base))


def decoder_class(config: Any) -> Any:
    """The auto class for a decoder-only model. Some, such as Ministral 3, exist only together with a vision encoder."""
    has_own_code = "AutoModelForCausalLM" in (getattr(config, "auto_map", None) or ())
    if has_own_code or type(config) in MODEL_FOR_CAUSAL_LM_MAPPING:
        return AutoModelForCausalLM
    return AutoModelForImageTextToText if type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING else AutoModelForCausalLM


def load_in_safe_dtype(
    load_weights: Callable[[str], PreTrainedModel],
    tokenizer: PreTrainedTokenizerBase,
    device: torch.device,
    config: Any,
) -> PreTrainedModel:
    """Load a model in its device's default dtype, and reload it in float32 if rounding distorts its log-probabilities.

    A model that is quantised, or has too little room in float32, stays as `hf` would run it. The back end then warns.

    Args:
        load_weights: Loads the model from its checkpoint in the given dtype. It must keep no reference to the model.
        tokenizer: The model's tokenizer, for the sentence that the check scores.
        device: Where the model will run.
        config: The checkpoint's configuration.
    """
    if is_quantised(config):  # its kernels are made for the checkpoint's dtype
        return load_weights("auto")
    model = load_weights(profile_of(device).default_dtype)
    if not _has_room_for_float32(model):
        return model
    with explaining_memory("a few tokens"):
        problem = find_rounding_problem(model, tokenizer)
    if problem is None:
        return model

    # Reload instead of upcasting: the checkpoint may hold more precise weights than this half-precision copy.
    del model
    log.info("%s Loading it in float32.", problem)
    _release_memory()
    with suppress(OutOfMemory), explaining_memory("the weights"):
        return load_weights("float32")
    log.warning("There is not enough memory for float32, so the model runs in %s.", problem.dtype)
    _release_memory()
    return load_weights("auto")


def _has_room_for_float32(model: PreTrainedModel) -> bool:
    """Whether the model could be loaded in float32, and leave enough memory for its inputs."""
    is_offloaded = any(weight.is_meta for weight in model.parameters())
    if is_offloaded or is_sharded(model) or is_quantised(model.config):
        return False
    for device, free_bytes in free_bytes_by_device(model).items():
        weights = [weight for weight in model.parameters() if weight.device == device]
        available = free_bytes + sum(weight.nbytes for weight in weights)
        if torch.float32.itemsize * sum(weight.numel() for weight in weights) > _FLOAT32_SHARE * available:
            return False
    return True


def _release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def load_whole(auto_class: Any, name: str | Path, **options: Any) -> PreTrainedModel:
    """Call `auto_class.from_pretrained`, but raise `ModelError` for missing weights instead of initialising them."""
    model, report = auto_class.from_pretrained(name, output_loading_info=True, **options)
    missing = sorted(key for key in report["missing_keys"] if not _is_for_other_media(model, key))
    if missing:
        raise ModelError(
            f"{name} lacks {len(missing)} of the weights of {type(model).__name__}, such as {missing[0]}. "
            "Give a whole language model, with its head."
        )
    return model


def _is_for_other_media(model: PreTrainedModel, key: str) -> bool:
    """Whether a weight belongs to a part that text never reaches, such as a multimodal model's vision encoder."""
    if model.config.is_encoder_decoder or model.config.get_text_config(decoder=True) is model.config:
        return False
    for_text = (model.get_decoder(), model.get_input_embeddings(), model.get_output_embeddings())
    if for_text[0] is model:  # its language model was not found
        return False
    return not any(key.startswith(f"{name}.") for name, module in model.named_modules() if module in for_text)


def origin(name: str | Path, revision: str | None, base: str | None) -> dict[str, Any]:
    """Describe where a model came from: its name, revision, hub commit and base model.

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
    path = find_model_file(name, "adapter_config.json" if is_adapter else "config.json", revision)
    return extract_commit_hash(str(path), None) if path else None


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
