"""The harness's generating tasks, as they are and as NAME_causal, against stock `hf`."""

from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

from benchmarks.choices import Work, time_task
from benchmarks.common import SMOL_BASE, print_table
from lm_eval_causal.harness.model import CausalHFLM

WORK = (
    Work("`gsm8k_cot`, eight-shot", "gsm8k_cot", 8, 16, (4, 8, 16)),
    Work("`triviaqa`, five-shot", "triviaqa", 5, 48, (2, 4, 8, 16)),
)


def against_stock_hf() -> None:
    manager = TaskManager()
    ours = CausalHFLM(SMOL_BASE, device="cpu")
    time_task(ours, manager, "arc_easy", 0, 1)  # which runs the self-check
    rows = []
    for work in WORK:
        arguments = work.shots, work.documents
        alone, samples = time_task(ours, manager, work.task, *arguments)
        by_size = {
            size: time_task(HFLM(ours.model, tokenizer=ours.tokenizer, batch_size=size), manager, work.task, *arguments)
            for size in work.batch_sizes
        }
        causal, _ = time_task(ours, manager, f"{work.task}_causal", *arguments)
        size = min(by_size, key=lambda size: by_size[size][0])
        seconds, expected = by_size[size]
        same = {one["doc_id"] for one, other in zip(samples, expected, strict=True) if one["resps"] == other["resps"]}
        figures = [f"{seconds:.1f} ({size})", f"{seconds / alone:.1f}", f"{causal / seconds:.2f}", len(same)]
        rows.append([f"{work.name}, {work.documents} documents", *figures])
    header = ["Work", "Stock `hf`, seconds (batch size)", "Stock task: times as fast"]
    print_table([*header, "`NAME_causal`: time against `hf`", "Equal responses"], rows)
