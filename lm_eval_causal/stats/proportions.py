"""McNemar's test, for documents that are each right or wrong."""

import numpy as np
from scipy.special import bdtr


def mcnemar_p(differences: np.ndarray) -> float | None:
    """The two-sided p-value of McNemar's exact test. None unless each paired difference is -1, 0 or 1."""
    if not np.isin(differences, (-1, 0, 1)).all():
        return None
    gains = int((differences > 0).sum())
    losses = int((differences < 0).sum())
    return min(1.0, 2 * float(bdtr(min(gains, losses), gains + losses, 0.5)))
