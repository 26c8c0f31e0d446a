"""Parquet files."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any

from lm_eval_causal.core.errors import MAX_FIELD_CHARS, InputError
from lm_eval_causal.data.formats.data_file import DataFile, check_text, listed, too_long

_MAX_FIELD_BYTES = 4 * MAX_FIELD_CHARS + 65_536  # UTF-8 at its widest, and a page's header


def read_parquet(path: Path) -> DataFile:
    import pyarrow
    import pyarrow.parquet

    rows: list[dict[str, Any]] = []
    try:
        with path.open("rb") as file:
            parquet = pyarrow.parquet.ParquetFile(file)
            columns = parquet.schema_arrow.names
            if twice := [name for name, count in Counter(columns).items() if count > 1]:
                raise InputError(f"{path.name} has the column {listed(twice)} more than once. Rename one.")
            _refuse_by_size(path, parquet.metadata)
            for batch in parquet.iter_batches(batch_size=64, use_threads=False):
                for row in batch.to_pylist():
                    check_text(row, f"{path.name}, row {len(rows) + 1}")
                    rows.append(row)
    except (InputError, MemoryError):
        raise
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{path.name} is not a readable Parquet file ({error}). Write or fetch it again.") from error
    return DataFile(path, columns, rows)


def _refuse_by_size(path: Path, metadata: Any) -> None:
    """The footer gives the unpacked size of each group of rows, which shows a huge field without unpacking it.

    It has each column's size too, but asking for that makes pyarrow abort the process on some damaged files.
    """
    first = 1
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        if group.total_byte_size > max(1, group.num_rows) * group.num_columns * _MAX_FIELD_BYTES:
            raise too_long(f"{path.name}, from row {first}")
        first += group.num_rows
