"""The directions that a lesion removes from a state."""

from collections.abc import Callable

import numpy as np
import torch
from concept_erasure import LeaceEraser
from scipy.linalg import svd

StateChange = Callable[[np.ndarray], np.ndarray]  # of one state, in float32


def pair_subspace(states: np.ndarray, rank: int) -> np.ndarray:
    """(at most `rank`, width): the top right singular vectors of the differences between rows 0 and 1, 2 and 3..."""
    differences = states[::2].astype(np.float64) - states[1::2]
    _, sizes, directions = svd(differences, full_matrices=False)
    return directions[sizes > 1e-6 * sizes[0]][:rank]


def random_subspace(rng: np.random.Generator, rank: int, width: int) -> np.ndarray:
    """(at most `rank`, width): orthonormal directions, drawn at random."""
    return np.linalg.qr(rng.standard_normal((width, min(rank, width))))[0].T


def projecting_out(basis: np.ndarray, centre: np.ndarray) -> StateChange:
    """Within the subspace every state takes the centre's value: zero there would be a state the model never meets."""
    directions = basis.astype(np.float32)
    return lambda state: state - (state - centre) @ directions.T @ directions


def leace(states: np.ndarray, labels: np.ndarray) -> StateChange:
    """The least change that leaves Yes and No with the same mean (Belrose et al. 2023)."""
    # The library's default tolerance would leave a weak direction unerased.
    eraser = LeaceEraser.fit(torch.from_numpy(states).double(), torch.from_numpy(labels).double(), svd_tol=1e-8)
    return lambda state: eraser(torch.from_numpy(state).double()).float().numpy()
