"""A user's task, as a configuration that tests can change."""

import datasets

ROWS = [{"story": f"A long story about {n} cats", "ask": f"Why {n}?", "gold": "ab"[n % 2]} for n in range(8)]


def task(name="mine", rows=ROWS, **changes):
    return {
        "task": name,
        "custom_dataset": lambda **_: {"test": datasets.Dataset.from_list(rows)},
        "test_split": "test",
        "output_type": "generate_until",
        "doc_to_text": "{{ask | upper}} {{story}}:",
        "doc_to_target": "gold",
        "generation_kwargs": {"until": ["a"]},
        "filter_list": [
            {"name": "whole", "filter": [{"function": "take_first"}]},
            {
                "name": "letters",
                "filter": [{"function": "regex", "regex_pattern": r"\w+", "fallback": ""}, {"function": "take_first"}],
            },
        ],
        "process_results": lambda doc, results: {"size": len(results[0].encode())},
        "metric_list": [{"metric": "size", "aggregation": "mean", "higher_is_better": True}],
    } | changes
