"""The runs behind docs/studies/human-ratings.md. Each is one `lm-eval-causal score`, which skips finished work."""

from dataclasses import dataclass
from pathlib import Path

from lm_eval_causal import Record
from studies.commands import score_file

# Each data set's rating columns.
RATINGS = {"qags_cnndm": ("consistency",), "summeval": ("coherence", "consistency", "fluency", "relevance")}
CCI_POOL_SIZE = 3


@dataclass(frozen=True)
class Judge:
    """A scoring model with its prompt and baseline."""

    model: str
    template: str
    baseline: str
    max_prompt_tokens: int | None = None

    @property
    def name(self) -> str:
        return Path(self.model).name


# BART is given the bare article, so its empty template is no prompt at all, and one run serves for both baselines.
BART = Judge("facebook/bart-large-cnn", "{question}", "none")
FLAN = Judge("google/flan-t5-base", "Summarize: {question}", "none", max_prompt_tokens=512)
FLAN_TEMPLATE = Judge(FLAN.model, FLAN.template, "template", max_prompt_tokens=512)
JUDGES = (BART, FLAN, FLAN_TEMPLATE)


def data_file(data: Path, dataset: str) -> Path:
    return data / "human_judgments" / f"{dataset}.jsonl"


def score(data: Path, output: Path, dataset: str, judge: Judge) -> list[Record]:
    """Score one data set's summaries under one judge."""
    # Only the table of CCI needs a pool. Its size does not change QACI.
    pool_size = CCI_POOL_SIZE if dataset == "summeval" and judge == FLAN else 1
    flags = ["--model", judge.model, "--template", judge.template, "--baseline", judge.baseline]
    flags += ["--pool-size", pool_size, "--id-column", "doc_id"]
    if judge.max_prompt_tokens:
        flags += ["--max-prompt-tokens", judge.max_prompt_tokens]
    for rating in RATINGS[dataset]:
        flags += ["--rating-column", rating]
    return score_file(data_file(data, dataset), output / dataset / f"{judge.name}-{judge.baseline}", flags)
