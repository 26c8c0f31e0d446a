"""Whole runs through the harness: against stock `hf`, at start-up, and at ten times the documents."""

import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from lm_eval.api.instance import Instance
from lm_eval.evaluator import evaluate
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

from benchmarks import ter
from benchmarks.common import PYTHIA, T5, peak_gb, print_figures, print_table, python, timed
from lm_eval_causal.data.sources import tasks_folder
from lm_eval_causal.harness.model import CausalHFLM


def _main_job(
    model: str, limit: int, task: str = "cnn_dm_causal", **metadata: Any
) -> tuple[float, list[dict[str, Any]]]:
    """From building the requests to the finished table, with the model and the data loaded."""
    lm = CausalHFLM(model, device="cpu")
    tasks = TaskManager(include_defaults=False, metadata=metadata).load([task])
    seconds, results = timed(partial(evaluate, lm, tasks, limit=limit))
    return seconds, results["samples"][task]


def whole_job() -> None:
    seconds, samples = _main_job(PYTHIA, 50)
    requests = [Instance("generate_until", {}, sample["arguments"][0][:2], 0) for sample in samples]
    rows = [["Ours: generation, every metric and the statistics", f"{seconds:.1f}", ""]]
    for size in (5, 10, 25):
        lm = HFLM(PYTHIA, device="cpu", dtype="float32", batch_size=size)
        took, answers = timed(partial(lm.generate_until, requests, disable_tqdm=True))
        same = sum(answer.strip() == sample["answer"] for answer, sample in zip(answers, samples, strict=True))
        rows.append([f"Stock `hf`, generation alone, batch size {size}", f"{took:.1f}", f"{same} of {len(samples)}"])
    print_table(["50 articles, pythia-70m", "Seconds", "Answers equal to ours"], rows)

    samples += _main_job(T5, 50, pool_size=1)[1]
    found = ter.measure([(sample["answer"], sample["doc"]["highlights"]) for sample in samples])
    gain = found["sacrebleu_seconds"] / found["ours_seconds"]
    differing = found["differing"]
    print_figures(
        {f"TER on {len(samples)} summaries, against sacreBLEU": f"{gain:.0f} times as fast; {differing} differ"}
    )


def start_up() -> None:
    """The like run has the same article, prompt and decoding, and no metric to speak of."""
    _, (sample,) = _main_job(PYTHIA, 1, "news_demo_causal")
    with tempfile.TemporaryDirectory() as folder:
        like = {
            "task": "like_demo",
            "dataset_path": "json",
            "dataset_kwargs": {"data_files": {"test": str(tasks_folder() / "data" / "news_demo.jsonl")}},
            "test_split": "test",
            "doc_to_text": "{% raw %}" + sample["arguments"][0][0] + "{% endraw %}",
            "doc_to_target": "highlights",
            "generation_kwargs": sample["arguments"][0][1],
            "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
        }
        Path(folder, "like.yaml").write_text(yaml.safe_dump(like), encoding="utf-8")
        common = [
            "-m",
            "lm_eval",
            "--limit",
            "1",
            "--model_args",
            f"pretrained={PYTHIA},dtype=float32",
            "--include_path",
            folder,
        ]
        commands = [*common, "--tasks", "news_demo_causal", "--model", "hf-causal"], [*common, "--tasks", "like_demo"]
        rounds = [[python(*command).seconds for command in commands] for _ in range(5)]
    ours, stock = map(min, zip(*rounds, strict=True))
    found = f"{ours / stock:.2f} of its time ({ours:.1f} s against {stock:.1f})"
    print_figures({"`news_demo_causal --limit 1`, against stock `hf`": found})


def scale() -> None:
    runs = (map(float, python("-m", "benchmarks.jobs", str(count)).output.split()) for count in (30, 300))
    each, peaks = zip(*runs, strict=True)
    for_each = f"{each[1] / each[0] - 1:+.0%} ({each[1]:.2f} s against {each[0]:.2f})"
    memory = f"{peaks[1] / peaks[0] - 1:+.0%} ({peaks[1]:.2f} GB against {peaks[0]:.2f})"
    print_figures({"300 documents against 30, time for each": for_each, "The same, peak memory": memory})


if __name__ == "__main__":
    print(_main_job(PYTHIA, int(sys.argv[1]))[0] / int(sys.argv[1]), peak_gb())
