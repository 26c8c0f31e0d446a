"""One split of a data set on the Hugging Face hub."""

from contextlib import suppress
from pathlib import Path
from typing import Any


def download_split(repository: str, configuration: str | None, split: str) -> list[dict[str, Any]]:
    """`datasets` fetches every split, which is over a gigabyte for the news. So a split's own files are taken instead.

    It still serves repositories without such files, and a machine that is offline with the data in its cache.
    """
    import datasets
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import LocalEntryNotFoundError
    from pyarrow import parquet

    pattern = f"{configuration or 'data'}/{split}-*.parquet"
    with suppress(LocalEntryNotFoundError):
        folder = Path(snapshot_download(repository, repo_type="dataset", allow_patterns=pattern))
        if files := sorted(folder.glob(pattern)):
            return [row for file in files for row in parquet.read_table(file).to_pylist()]
    return datasets.load_dataset(repository, configuration, split=split).to_list()
