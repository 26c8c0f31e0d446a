"""Files of rows, in the formats and the states in which people save them."""

from lm_eval_causal.data.formats.data_file import DataFile
from lm_eval_causal.data.formats.reader import read_file

__all__ = ["DataFile", "read_file"]
