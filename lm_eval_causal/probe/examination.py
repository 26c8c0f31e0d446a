"""The core of every run: capture once, fit the probes and their controls, and judge each held-out item."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np
from threadpoolctl import threadpool_limits

from lm_eval_causal.core.progress import progress_bar
from lm_eval_causal.probe.controls import shuffled_labels, text_margins
from lm_eval_causal.probe.fitting import Fitter, Folds, cross_fit
from lm_eval_causal.probe.items import TEST, TRAIN, Study
from lm_eval_causal.probe.reader import Reader
from lm_eval_causal.probe.settings import Settings
from lm_eval_causal.store.audits import Prediction


class Examination:
    """A model's readings of a study, and the probes fitted to them. The training items come first in `items`.

    With `only`, the ids of some held-out items, the rest are not read. That changes no item's outcome.
    """

    def __init__(self, reader: Reader, study: Study, settings: Settings, only: Collection[str] | None = None) -> None:
        self.reader, self.study, self.settings = reader, study, settings
        self.folds = Folds(study, settings.seed)
        self.train = study.arm(TRAIN)
        held_out = [item for item in study.items if item.arm != TRAIN and (only is None or item.id in only)]
        self.items = self.train + held_out
        self.prompts = reader.prompts(self.items)
        self.readings = reader.read(self.prompts, "Reading states")
        self.labels = np.array([item.label for item in self.items])
        self._places = defaultdict(list)
        for place, item in enumerate(held_out, len(self.train)):
            self._places[self.folds.of(item.group)].append(place)
        with threadpool_limits(1):  # the fits are too small for threads to pay
            self.fitted = cross_fit(self.readings.states[: len(self.train)], self.folds)

    def places(self, fold: int, arm: str | None = None) -> list[int]:
        """Where in `items` a fold's held-out items are."""
        return [place for place in self._places[fold] if arm in (None, self.items[place].arm)]

    def predictions(self) -> list[Prediction]:
        """For each held-out item, in the study's order."""
        shuffles = shuffled_labels(self.study, self.settings.permutations, self.settings.seed)
        found: dict[int, Prediction] = {}
        with threadpool_limits(1):
            for fold in progress_bar("Controls", len(self.fitted), "folds", iterable=range(len(self.fitted))):
                if places := self.places(fold):
                    found.update(zip(places, self._judge(fold, places, shuffles), strict=True))
        return [found[place] for place in sorted(found)]

    def _judge(self, number: int, places: list[int], shuffles: dict[str, np.ndarray]) -> list[Prediction]:
        fold, readings = self.fitted[number], self.readings
        train = np.flatnonzero(fold.rows)
        states, labels = readings.states[:, fold.layer], self.labels[train]
        probe = fold.probe.margin(states[places])
        text = text_margins([self.items[p].text for p in train], [self.items[p].text for p in places], labels)
        recalibrated = Fitter(readings.margin[train, None]).fit(labels).margin(readings.margin[places, None])
        fitter = Fitter(states[train])
        by_chance = [fitter.fit(draw) for draw in np.transpose([shuffles[self.items[p].id] for p in train])]
        says_yes = np.transpose([one.margin(states[places]) > 0 for one in by_chance])  # (items, shuffles)
        predictions = []
        for row, place in enumerate(places):
            item = self.items[place]
            right = says_yes[row] == shuffles[item.id] if item.arm == TEST else ()
            predictions.append(
                Prediction(
                    id=item.id,
                    arm=item.arm,
                    group=item.group,
                    pair=item.pair,
                    prompt=item.text,
                    label=item.label,
                    layer=fold.layer + 1,
                    probe=float(probe[row]),
                    output=float(readings.margin[place]),
                    recalibrated=float(recalibrated[row]),
                    text_only=float(text[row]),
                    answer_mass=float(readings.mass[place]),
                    shuffled="".join("01"[int(one)] for one in right),
                )
            )
        return predictions
