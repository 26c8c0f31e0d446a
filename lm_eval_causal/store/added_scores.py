"""Adds scores that need no model, such as chance accuracy, to standard harness logs and to our older runs."""

from collections.abc import Sequence

from lm_eval_causal.core.answer_forms import AnswerForm
from lm_eval_causal.core.keys import Keys
from lm_eval_causal.core.records import Record
from lm_eval_causal.grading.kinds import PromptedDoc, find_kind
from lm_eval_causal.grading.outcomes import looks_cut_off
from lm_eval_causal.grading.parts import after_thinking
from lm_eval_causal.grading.reader import read_answer
from lm_eval_causal.metrics.option_scores import add_option_scores
from lm_eval_causal.metrics.outcomes import add_outcome, marked_metrics, note_extracted
from lm_eval_causal.stats.basics import numbered
from lm_eval_causal.stats.means import mean
from lm_eval_causal.store.folders import Stored
from lm_eval_causal.store.logged_samples import Sample, prompt_text, requests_of
from lm_eval_causal.store.model_setup import model_arguments
from lm_eval_causal.store.plain_runs import logged_targets
from lm_eval_causal.store.runs import Metrics
from lm_eval_causal.store.sample_metrics import add_sample_metrics


def add_scores(
    stored: Stored, samples: Sequence[Sample], records: Sequence[Record], table: Metrics, keys: Keys
) -> dict[str, float | None]:
    """Add chance baselines, or outcomes such as "cut off", to a run's records. Returns the new results table rows."""
    assert stored.harness
    config = stored.harness["configs"][stored.about["task"]]
    if config.get("output_type", "generate_until") != "generate_until":
        for record in (record for record in records if record.is_choice):
            add_option_scores(record, has_options=config["output_type"] == "multiple_choice")
    elif config.get("repeats", 1) == 1 and len(samples) == len(records):  # a vote among repeats is not one answer
        add_sample_metrics(records, samples, {name: value for name, value in table.items() if "," in name})
        _add_outcomes(stored, samples, records, marked_metrics(keys))
    clusters = numbered([record.cluster or number for number, record in enumerate(records)])
    rows: dict[str, float | None] = {}
    for name in dict.fromkeys(name for record in records for name in record.scores if name not in table):
        found = mean([record.scores.get(name) for record in records], clusters)
        rows |= {name: found.value, f"{name}_stderr": found.stderr}
    return rows


def _add_outcomes(stored: Stored, samples: Sequence[Sample], records: Sequence[Record], metrics: Sequence[str]) -> None:
    assert stored.harness
    if not metrics or not all(isinstance(sample.get("doc"), dict) and requests_of(sample) for sample in samples):
        return
    config = stored.harness["configs"][stored.about["task"]]
    documents = [
        PromptedDoc(sample["doc"], prompt_text(requests_of(sample)[0][0]), logged_targets(sample, config))
        for sample in samples
    ]
    answers = find_kind(documents)
    strips_thinking = stored.kind == "plain" and "think_end_token" in model_arguments(stored.harness)
    for record, sample, document, form in zip(records, samples, documents, answers.forms, strict=True):
        record.references = record.references or list(document.targets)
        note_extracted(record, "", sample["filtered_resps"])
        for name in stored.filters[1:]:
            note_extracted(record, name, sample[f"filtered_resps,{name}"])
        if strips_thinking and _is_finished(record.answer, after_thinking(form)):
            form = after_thinking(form)
        add_outcome(record, form, document.targets, metrics, answers.reason)


def _is_finished(response: str, form: AnswerForm) -> bool:
    """Whether a response ends with a whole sentence or with its stated answer, and so is not cut-off thinking.

    The harness removes finished thinking without a trace, so only the response's end tells the two apart.
    """
    if not looks_cut_off(response):
        return True
    stated = read_answer(response, form).stated
    return stated is not None and not any(map(str.isalnum, response[stated.span[1] :]))
