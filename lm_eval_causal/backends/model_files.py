"""Which version of a model's files a name stands for, found without loading the model."""

from pathlib import Path
from typing import Any

from transformers.utils import cached_file

from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.store.files import read_json


def find_model_file(name: str, filename: str, revision: str | None = None) -> Path | None:
    """Find one of a model's files, in a folder or on the hub. None if it does not exist, or cannot be reached."""
    try:
        path = cached_file(name, filename, revision=revision, _raise_exceptions_for_missing_entries=False)
    except (OSError, ValueError):  # loading the model will say what is wrong with the name
        return None
    return Path(path) if path else None


def files_version(name: str, revision: str | None = None) -> str | None:
    """Identify the version of a model's files: a hash of a folder's names, sizes and times, or a hub commit."""
    path = Path(name)
    if path.exists():
        files = sorted(path.iterdir()) if path.is_dir() else [path]
        return fingerprint([(one.name, one.stat().st_size, one.stat().st_mtime_ns) for one in files if one.is_file()])
    for filename in ("adapter_config.json", "config.json", "tokenizer_config.json"):
        if found := find_model_file(name, filename, revision):
            return found.parent.name  # the hub's cache has a folder for each commit
    return None


def read_model_json(name: str, filename: str, revision: str | None = None) -> dict[str, Any] | None:
    """Read a model's JSON file as a dict, or return None. Unlike `AutoConfig`, this works for unknown architectures."""
    path = find_model_file(name, filename, revision) if name else None
    return read_json(path) if path else None
