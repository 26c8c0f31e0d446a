"""Runs the whole CLadder probe on one model: controls, per-layer accuracy, interventions and other question formats."""

import logging
from dataclasses import replace
from pathlib import Path

from lm_eval_causal.core.description import RunDescription
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.probe.cladder.curves import by_interface, by_layer
from lm_eval_causal.probe.cladder.examination import Examination
from lm_eval_causal.probe.cladder.interventions import intervene
from lm_eval_causal.probe.cladder.items import Study
from lm_eval_causal.probe.cladder.reader import Reader
from lm_eval_causal.probe.estimates import results_of
from lm_eval_causal.probe.settings import ProbeSettings
from lm_eval_causal.store.probe_results import ProbeResults
from lm_eval_causal.store.runs import Run

log = logging.getLogger(__name__)


def run_audit(
    reader: Reader,
    study: Study,
    settings: ProbeSettings,
    folder: Path,
    description: RunDescription,
    *,
    rank: int,
    layer: int | None = None,
    quick: bool = False,
) -> Run:
    """Run the probe and its follow-up experiments, and save the results in `folder` as each finishes.

    Args:
        reader: The model.
        study: The items.
        settings: The seed and the number of shuffles.
        folder: Where the run goes.
        description: The run's description, which is stored with it.
        rank: The number of directions that a lesion removes.
        layer: Where to lesion and patch, from 1. By default, the layer that each fold's probe chose.
        quick: Whether to stop before the interventions and the other question formats.
    """
    count = reader.layer_count
    if layer is not None and layer > count:
        raise InputError(f"--layer is {layer}, and the model has {count} layers. Choose from 1 to {count}.")
    if not study.paired and not quick:
        log.info("Interventions were skipped: they need CLadder's paired questions.")

    def save(results: ProbeResults, unfinished: bool) -> Run:
        return Run.of_probe(description, replace(results, unfinished=unfinished)).save(folder)

    with reader.backend.running():
        exam = Examination(reader, study, settings, name=description.task)
        results = replace(results_of(exam.predictions(), len(exam.train)), layers=by_layer(exam))
        if study.paired and not quick:
            save(results, unfinished=True)
            lesion, patching = intervene(exam, rank, layer)
            results = replace(results, lesion=lesion, patching=patching)
            save(results, unfinished=True)
            ladder, surface_forms = by_interface(exam)
            results = replace(results, ladder=ladder, surface_forms=surface_forms)
    return save(results, unfinished=False)
