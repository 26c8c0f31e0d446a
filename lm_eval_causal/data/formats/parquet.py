"""Parquet files."""

from pathlib import Path

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.data.formats.data_file import DataFile, repeated


def read_parquet(path: Path) -> DataFile:
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(path).read()
        rows = table.to_pylist()
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{path.name} is not a readable Parquet file ({error}). Write or fetch it again.") from error
    if twice := repeated(table.column_names):
        raise InputError(f"{path.name} has the column {twice} more than once. Rename one.")
    return DataFile(path, table.column_names, rows)
