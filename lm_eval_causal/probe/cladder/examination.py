"""The core of the CLadder probe: read the hidden states, fit the probes and controls, and predict held-out items."""

from collections.abc import Collection

import numpy as np
from threadpoolctl import threadpool_limits

from lm_eval_causal.core.progress import progress_bar
from lm_eval_causal.data.item_files import TEST, TRAIN
from lm_eval_causal.probe.cladder.controls import shuffled_labels, text_margins
from lm_eval_causal.probe.cladder.fitting import Fitter, Folds, cross_fit
from lm_eval_causal.probe.cladder.items import Study
from lm_eval_causal.probe.cladder.reader import Reader
from lm_eval_causal.probe.settings import ProbeSettings
from lm_eval_causal.store.predictions import Prediction


class Examination:
    """A model's hidden states and answers on a study's items, and the probes fitted to them.

    Args:
        reader: The model.
        study: The items.
        settings: The seed and the number of shuffles.
        only: The ids of the held-out items to read, where not all are wanted. That changes no item's outcome.
        name: For the progress bar.

    Attributes:
        train: The training items.
        items: The training items, and then the held-out ones. `prompts`, `readings` and `labels` are in this order.
        fitted: The probes of each fold.
    """

    def __init__(
        self,
        reader: Reader,
        study: Study,
        settings: ProbeSettings,
        only: Collection[str] | None = None,
        name: str = "the items",
    ) -> None:
        self.reader = reader
        self.study = study
        self.settings = settings
        self.folds = Folds(study, settings.seed)
        self.train = study.arm(TRAIN)
        held_out = [item for item in study.items if item.arm != TRAIN and (only is None or item.id in only)]
        self.items = self.train + held_out
        self.prompts = reader.prompts(self.items)
        self.readings = reader.read(self.prompts, f"Reading {name}")
        self.labels = np.array([item.label for item in self.items])

        with threadpool_limits(1):  # the fits are too small to gain from threads
            self.fitted = cross_fit(self.readings.states[: len(self.train)], self.folds)

    def held_out(self, fold: int, arm: str | None = None) -> list[int]:
        """List the indices of the items held out in a fold. `arm` keeps only one subset of them, such as "test"."""
        held_out = enumerate(self.items[len(self.train) :], len(self.train))
        return [index for index, item in held_out if self.folds.of(item.group) == fold and arm in (None, item.arm)]

    def predictions(self) -> list[Prediction]:
        """Predict each held-out item with the probe, the model's own answer and the controls, in data set order."""
        shuffles = shuffled_labels(self.study, self.settings.permutations, self.settings.seed)
        by_index: dict[int, Prediction] = {}
        with threadpool_limits(1):
            by_id = text_margins(self.study, self.folds)
            text_only = np.array([by_id[item.id] for item in self.items])
            for fold in progress_bar("Controls", len(self.fitted), "folds", iterable=range(len(self.fitted))):
                tested = self.held_out(fold)
                if tested:
                    by_index.update(zip(tested, self._judge(fold, tested, shuffles, text_only), strict=True))
        return [by_index[index] for index in sorted(by_index)]

    def _judge(
        self, fold_number: int, tested: list[int], shuffles: dict[str, np.ndarray], text_only: np.ndarray
    ) -> list[Prediction]:
        """Predict one fold's test items with the probe, the model's own Yes/No log-odds, and each control."""
        fold = self.fitted[fold_number]
        train = np.flatnonzero(fold.rows)
        train_labels = self.labels[train]
        states = self.readings.states[:, fold.layer]
        output = self.readings.margin

        probe = fold.probe.margin(states[tested])
        output_and_text = np.column_stack([output, text_only])
        combined = Fitter(output_and_text[train]).fit(train_labels).margin(output_and_text[tested])
        recalibrated = Fitter(output[train, None]).fit(train_labels).margin(output[tested, None])
        fitter = Fitter(states[train])
        labels_by_shuffle = np.transpose([shuffles[self.items[index].id] for index in train])
        shuffled_says_yes = np.transpose(
            [fitter.fit(labels).margin(states[tested]) > 0 for labels in labels_by_shuffle]
        )

        predictions = []
        for row, index in enumerate(tested):
            item = self.items[index]
            right_by_shuffle = shuffled_says_yes[row] == shuffles[item.id] if item.arm == TEST else ()
            prediction = Prediction(
                id=item.id,
                arm=item.arm,
                group=item.group,
                pair=item.pair,
                prompt=item.text,
                label=item.label,
                layer=fold.layer + 1,
                probe=float(probe[row]),
                output=float(output[index]),
                recalibrated=float(recalibrated[row]),
                text_only=float(text_only[index]),
                combined=float(combined[row]),
                answer_mass=float(self.readings.mass[index]),
                shuffled="".join("1" if is_right else "0" for is_right in right_by_shuffle),
            )
            predictions.append(prediction)
        return predictions
