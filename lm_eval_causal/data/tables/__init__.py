"""Files of rows, in the formats and the states in which people save them."""

from lm_eval_causal.data.tables.reader import read_table
from lm_eval_causal.data.tables.table import Table

__all__ = ["Table", "read_table"]
