"""Readers for CSV, JSON, Excel, Parquet and text files, which tolerate quirks such as a title above the header."""

from lm_eval_causal.data.formats.data_file import DataFile
from lm_eval_causal.data.formats.reader import read_file

__all__ = ["DataFile", "read_file"]
