"""Replaying large models' answers to MMLU-Pro, GSM8K and MATH through the stock tasks."""

from pathlib import Path

from studies.replay import Row, data_folder, define_task, read_rows, replay

TASKS = {"mmlu_pro": "mmlu_pro", "gsm8k": "gsm8k", "math": "hendrycks_math_level5"}


def replay_all(output: Path) -> list[Path]:
    """Replay every set of answers, and return the runs' folders, as `runs/BENCHMARK/MODEL`."""
    data = data_folder()
    own_tasks = output / "tasks"
    problems = read_rows(min(data.glob("answers/math/*.jsonl")))
    docs = [{"problem": row["problem"], "solution": rf"\boxed{{{row['answer']}}}"} for row in problems]
    define_task(TASKS["math"], "hendrycks_math/hendrycks_math_algebra.yaml", docs, own_tasks)
    gsm8k = read_rows(data / "hub/openai/gsm8k/main/test.jsonl")

    folders = []
    for benchmark, key in (("mmlu_pro", "question_id"), ("gsm8k", "question"), ("math", "problem")):
        for file in sorted(data.glob(f"answers/{benchmark}/*.jsonl")):
            rows = read_rows(file)
            texts = {(gsm8k[row["row"]] if "row" in row else row)[key]: row["text"] for row in rows}

            def answer_to(doc: Row, texts: dict[object, str] = texts, key: str = key) -> str:
                return texts[doc[key]]

            limit = len(rows) if benchmark == "gsm8k" else None
            folders.append(
                replay(file.stem, answer_to, TASKS[benchmark], output / "runs" / benchmark, own_tasks, limit)
            )
    return folders
