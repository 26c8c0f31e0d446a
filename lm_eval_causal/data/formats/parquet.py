"""Parquet files, and the Arrow folders that `datasets` saves."""

from pathlib import Path

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.data.formats.data_file import DataFile, listed, repeated


def read_parquet(path: Path) -> DataFile:
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(path).read()
        rows = table.to_pylist()
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{path.name} is not a readable Parquet file ({error}). Write or fetch it again.") from error
    if twice := repeated(table.column_names):
        raise InputError(f"{path.name} has the column {twice} more than once. Rename one.")
    return DataFile(path, table.column_names, rows, has_lists=True)


def read_saved_dataset(folder: Path) -> DataFile:
    import datasets

    try:
        saved = datasets.load_from_disk(str(folder))
    except (OSError, ValueError, LookupError) as error:
        raise InputError(f"{folder} is not a readable folder of save_to_disk ({error}). Save it again.") from error
    splits = dict(saved) if isinstance(saved, datasets.DatasetDict) else {"": saved}
    if len(splits) != 1:
        raise InputError(f"{folder} has the splits {listed(splits)}. Name the folder of one, inside it.")
    (split,) = splits.values()
    return DataFile(folder, split.column_names, split.to_list(), has_lists=True)
