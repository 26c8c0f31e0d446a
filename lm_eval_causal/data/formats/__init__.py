"""Readers for files of rows, which tolerate the usual quirks of saved files."""

from lm_eval_causal.data.formats.data_file import DataFile
from lm_eval_causal.data.formats.reader import read_file

__all__ = ["DataFile", "read_file"]
