"""What `score` prints when it has finished."""

from collections.abc import Mapping
from typing import Any

from lm_eval_causal.report.render.tables import Column, Table
from lm_eval_causal.stats.means import Estimate


def summary_tables(summary: Mapping[str, Any]) -> list[Table]:
    values = summary["metrics"]
    means = [
        {"key": key, "value": value, "stderr": values.get(f"{key}_stderr")}
        for key, value in values.items()
        if not key.endswith("_stderr") and not key.startswith(("pearson_", "spearman_"))
    ]
    columns = [
        Column("key", "Metric"),
        Column("value", "Value", "number", 3),
        Column("stderr", "Standard error", "number", 3),
    ]
    tables = [Table("means", "Means", columns, means, about={"signature": summary["signature"]})]
    titles = {"spearman": "Over all rows", "spearman_within": "Within each question"}
    columns = [columns[0], *(Column(key, title, "range", 2) for key, title in titles.items())]
    for rating, by_metric in summary["correlations"].items():
        rows = [
            {"key": key} | {name: Estimate(one["r"], lo=one["lo"], hi=one["hi"]) for name, one in found.items()}
            for key, found in by_metric.items()
        ]
        tables.append(Table("ratings", f"Spearman with {rating!r}", columns, rows))
    return tables
