"""Scores a user's rows into a folder, so that the same command resumes after an interruption."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lm_eval_causal.backends.base import Backend
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.core.settings import Settings
from lm_eval_causal.data.rows import Row, rows_fingerprint
from lm_eval_causal.scoring.model import LanguageModel
from lm_eval_causal.scoring.pipeline import run_job
from lm_eval_causal.scoring.results import with_analyses
from lm_eval_causal.scoring.reuse import model_settings, sample_of, storage_name, with_sample
from lm_eval_causal.scoring.rows import job_from_rows, uses_chat
from lm_eval_causal.store.model_samples import write_sample
from lm_eval_causal.store.progress import progress_in
from lm_eval_causal.store.reading import load_saved
from lm_eval_causal.store.runs import Run

log = logging.getLogger(__name__)


def score_into_folder(
    rows: Sequence[Row],
    source: str,
    settings: Settings,
    load_model: Callable[[], tuple[Backend, Any]],
    folder: Path,
    overwrite: bool,
) -> Run:
    """Score the rows, resuming from any work saved in `folder`, and return the stored run.

    Args:
        rows: What to score.
        source: The name of their file.
        settings: The user's choices.
        load_model: Returns a back end and its tokenizer. It is called only once the rows and the folder are checked.
        folder: Where the run and its unfinished work are kept.
        overwrite: Whether to replace whatever the folder holds. Otherwise another run there is an error.
    """
    job = job_from_rows(rows, source, settings, has_chat_template=False)
    questions = {(example.id, example.question.shown()[0]) for example in job.examples}
    identity = {"rows": rows_fingerprint(rows)}
    with progress_in(folder, overwrite, questions) as progress:
        progress.holds_finished(identity)  # raises if the folder holds a run of other rows
        backend, tokenizer = load_model()
        weights = backend.fingerprint()
        model = LanguageModel(backend, tokenizer, weights=weights)
        codec = job.codec(model)
        job = job_from_rows(rows, source, settings, codec.chat.exists)

        identity["options"] = f"{job.signature}|chat:{uses_chat(settings, rows, codec.chat.exists)}"
        if settings.attribute:
            identity["options"] += f"|attribute:{settings.attribute}"
        identity["model"] = storage_name(backend, weights, progress.samples())
        identity["model settings"] = model_settings(codec)
        chat_template = job.prompt_variant == "chat" and codec.chat.fingerprint
        identity["tokenizer"] = fingerprint(codec.vocabulary.fingerprint, chat_template)

        if progress.holds_finished(identity):
            log.info("%s holds this run already.", folder)
        else:
            progress.begin(identity)
            if progress.has_work():
                log.info("Going on from the work saved in %s.", folder)
            run = run_job(job, model, with_sample(progress, backend))
            write_sample(folder, identity["model"], sample_of(backend))
            with_analyses(replace(run, extras={"identity": identity}), job).save(folder)
    return load_saved(folder)
