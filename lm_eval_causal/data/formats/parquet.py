"""Parquet files, and the Arrow folders that `datasets` saves."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.data.formats.data_file import DataFile, quoted, repeated
from lm_eval_causal.data.formats.limits import check_unpacked_size

if TYPE_CHECKING:
    import pyarrow

_BYTES_PER_VALUE = 8  # the least that a value takes in memory, however well it compresses


def read_parquet(path: Path) -> DataFile:
    """Read a Parquet file. Its cells may hold lists and objects."""
    import pyarrow.parquet

    try:
        _check_size(path)
        table = pyarrow.parquet.ParquetFile(path).read()
        rows = table.to_pylist()
    except (InputError, MemoryError):
        raise
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{path.name} is not a readable Parquet file ({error}). Write or fetch it again.") from error
    repeated_names = repeated(table.column_names)
    if repeated_names:
        raise InputError(f"{path.name} has the column {repeated_names} more than once. Rename one.")
    return DataFile(path, table.column_names, rows, has_lists=True)


def _check_size(path: Path) -> None:
    """Raise `InputError` if a Parquet file would be too large in memory, without expanding its data to find out.

    The sizes that a file declares count a repeated text only once, because it is stored in a dictionary. So the
    dictionaries are read as they are stored, and each text is counted as often as it is used.
    """
    import pyarrow.parquet

    metadata = pyarrow.parquet.read_metadata(path)
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
    declared = sum(max(chunk.total_uncompressed_size, _BYTES_PER_VALUE * chunk.num_values) for chunk in chunks)
    check_unpacked_size(path, declared)

    encoded = {chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page}
    file = pyarrow.parquet.ParquetFile(path, read_dictionary=sorted(encoded))
    size = 0
    for index in range(metadata.num_row_groups):
        for column in file.read_row_group(index).columns:
            size += sum(_unpacked_bytes(array) for array in column.chunks)
        check_unpacked_size(path, size)


def _unpacked_bytes(array: pyarrow.Array) -> int:
    """Compute an Arrow array's size in bytes once its dictionary encoding is expanded."""
    import pyarrow
    import pyarrow.compute

    if isinstance(array, pyarrow.StructArray):
        return sum(_unpacked_bytes(field) for field in array.flatten())
    if isinstance(array, pyarrow.ListArray | pyarrow.LargeListArray | pyarrow.FixedSizeListArray):
        return _unpacked_bytes(array.values)
    if isinstance(array, pyarrow.DictionaryArray):
        lengths = pyarrow.compute.binary_length(array.dictionary).take(array.indices)
        return pyarrow.compute.sum(lengths).as_py() or 0
    return array.nbytes


def read_saved_dataset(folder: Path) -> DataFile:
    """Read a folder that `save_to_disk` wrote, which must hold a single split."""
    import datasets

    try:
        saved = datasets.load_from_disk(str(folder))
    except (OSError, ValueError, LookupError) as error:
        raise InputError(f"{folder} is not a readable folder of save_to_disk ({error}). Save it again.") from error
    if isinstance(saved, datasets.DatasetDict):
        if len(saved) != 1:
            raise InputError(f"{folder} has the splits {quoted(saved)}. Name the folder of one, inside it.")
        (saved,) = saved.values()
    return DataFile(folder, saved.column_names, saved.to_list(), has_lists=True)
