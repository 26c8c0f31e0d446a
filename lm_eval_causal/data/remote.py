"""The network, with a deadline: splits from the Hugging Face hub, and files pinned by their hash."""

from __future__ import annotations

import hashlib
import logging
import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

logger = logging.getLogger(__name__)
T = TypeVar("T")

ANSWER_SECONDS = 10.0  # for the hub to answer, and again for its cache; twice that for the pinned files
_MAX_PINNED_BYTES = 1 << 24


class UnavailableError(Exception):
    """A remote source failed or did not answer. The caller knows what else the user can do."""


class HubSplit(NamedTuple):
    repository: str
    config: str | None
    split: str

    def __str__(self) -> str:
        return ", ".join(filter(None, self))


class PinnedFile(NamedTuple):
    urls: tuple[str, ...]  # the next is tried where one is not found
    sha256: str
    path: Path


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lm-eval-causal"


def has_hash(path: Path, sha256: str) -> bool:
    try:
        with path.open("rb") as file:
            return hashlib.sha256(file.read(_MAX_PINNED_BYTES)).hexdigest() == sha256
    except OSError:
        return False


def hub_rows(split: HubSplit) -> list[dict[str, Any]]:
    """Only the hub's first answer has a deadline, because a sound download may take minutes."""
    import datasets
    import huggingface_hub

    def rows() -> list[dict[str, Any]]:
        return datasets.load_dataset(split.repository, split.config, split=split.split).to_list()

    def cached_rows() -> list[dict[str, Any]]:
        with _offline(datasets.config, huggingface_hub.constants):
            return _within(ANSWER_SECONDS, rows)

    try:
        _within(ANSWER_SECONDS, lambda: huggingface_hub.HfApi().dataset_info(split.repository, timeout=ANSWER_SECONDS))
    except UnavailableError as silence:
        try:
            cached = cached_rows()
        except UnavailableError:
            raise silence from None
        logger.warning("The hub is not available (%s), so %s comes from its cache.", silence, split.repository)
        return cached
    try:
        return rows()
    except Exception as error:  # datasets passes on the errors of several libraries
        raise UnavailableError(_reason(error)) from error


def download(files: Sequence[PinnedFile]) -> None:
    """Fetch those that are absent or damaged. Nothing is stored before its hash is checked."""
    missing = [file for file in files if not has_hash(file.path, file.sha256)]
    if missing:
        _within(2 * ANSWER_SECONDS, lambda: [_store(file.path, _fetch(file)) for file in missing])


def _fetch(file: PinnedFile) -> bytes:
    from urllib.error import HTTPError
    from urllib.request import urlopen

    for url in file.urls:
        try:
            with urlopen(url, timeout=2 * ANSWER_SECONDS) as response:
                content = response.read(_MAX_PINNED_BYTES)
        except HTTPError as error:
            if error.code == 404:
                continue
            raise
        if hashlib.sha256(content).hexdigest() != file.sha256:
            raise ValueError(f"{file.path.name} does not have the SHA-256 {file.sha256}")
        return content
    raise FileNotFoundError(f"{file.urls[0]} was not found")


def _store(path: Path, content: bytes) -> Path:
    """By renaming, since several processes may fetch at once."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as partial:
        partial.write(content)
    return Path(partial.name).replace(path)


def _within(seconds: float, work: Callable[[], T]) -> T:
    """Socket timeouts cover neither a name lookup nor a trickling reply. A daemon thread can be left behind."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    if not wait([outcome], seconds).done:
        raise UnavailableError(f"no answer within {seconds:g} seconds")
    if (error := outcome.exception()) is not None:
        raise UnavailableError(_reason(error)) from error
    return outcome.result()


@contextmanager
def _offline(*settings: Any) -> Iterator[None]:
    """Both libraries read HF_HUB_OFFLINE once, at import, so the environment variable would come too late."""
    before = [module.HF_HUB_OFFLINE for module in settings]
    for module in settings:
        module.HF_HUB_OFFLINE = True
    try:
        yield
    finally:
        for module, value in zip(settings, before, strict=True):
            module.HF_HUB_OFFLINE = value


def _reason(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:200]}"
