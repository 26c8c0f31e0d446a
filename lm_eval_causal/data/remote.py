"""The network: splits from the Hugging Face hub, and files pinned by their hash."""

from pathlib import Path
from typing import Any, NamedTuple


class HubSplit(NamedTuple):
    repository: str
    config: str | None
    split: str

    def __str__(self) -> str:
        return ", ".join(filter(None, self))


def hub_rows(split: HubSplit) -> list[dict[str, Any]]:
    """Where the hub does not answer, `datasets` uses an earlier download, and says so."""
    import datasets

    return datasets.load_dataset(split.repository, split.config, split=split.split).to_list()


def download(url: str, sha256: str, name: str) -> Path:
    """The cached file `name`, fetched if it is absent or damaged."""
    import pooch

    path = pooch.os_cache("lm-eval-causal") / name
    return Path(pooch.retrieve(url, sha256, path.name, path.parent, downloader=pooch.HTTPDownloader(timeout=20)))
