"""What a user can choose about the probe, and the signature that records it."""

from dataclasses import dataclass

import numpy as np

from lm_eval_causal.core.checks import require_count
from lm_eval_causal.core.description import Signature
from lm_eval_causal.core.hashing import fingerprint

PROBE_VERSION = 2  # goes up whenever a definition changes a number


@dataclass(frozen=True)
class ProbeSettings:
    """The probe's options."""

    seed: int = 0  # for assigning groups to folds, and all other random draws
    permutations: int = 99  # shuffles of the labels, for the permutation test

    def __post_init__(self) -> None:
        require_count("seed", self.seed, least=0)
        require_count("permutations", self.permutations, least=19)  # with fewer, p cannot reach 0.05

    def signature(self, label: str, items: str, system: str | None = None) -> Signature:
        """Build the settings record that must match for two probe runs to be comparable. `label` names the probe's
        target, and `items` is a hash of the data.
        """
        parts = {"probe": PROBE_VERSION, "label": label, "items": items, **vars(self)}
        return Signature.of(parts | ({"system": fingerprint(system, digits=8)} if system else {}))

    def rng(self, *purpose: str | int) -> np.random.Generator:
        """Create a separate, reproducible random generator for each purpose."""
        return np.random.default_rng(int(fingerprint(self.seed, *purpose), 16))
