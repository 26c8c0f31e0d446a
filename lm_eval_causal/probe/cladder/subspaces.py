"""The subspaces that a lesion (an ablation) removes from a hidden state."""

from collections.abc import Callable

import numpy as np
import torch
from concept_erasure import LeaceEraser
from scipy.linalg import svd

StateChange = Callable[[np.ndarray], np.ndarray]  # edits one hidden state, in float32


def pair_subspace(states: np.ndarray, rank: int) -> np.ndarray:
    """Find up to `rank` top singular vectors of the differences between Yes and No hidden states in adjacent rows."""
    differences = states[::2].astype(np.float64) - states[1::2]
    _, sizes, directions = svd(differences, full_matrices=False)
    return directions[sizes > 1e-6 * sizes[0]][:rank]


def random_subspace(rng: np.random.Generator, rank: int, width: int) -> np.ndarray:
    """Draw up to `rank` random orthonormal directions, as an array (directions, width)."""
    return np.linalg.qr(rng.standard_normal((width, min(rank, width))))[0].T


def projecting_out(basis: np.ndarray, centre: np.ndarray) -> StateChange:
    """Mean-ablate the subspace `basis`: set a hidden state to `centre` there, as zero would be out of distribution."""
    directions = basis.astype(np.float32)
    return lambda state: state - (state - centre) @ directions.T @ directions


def leace(states: np.ndarray, labels: np.ndarray) -> StateChange:
    """Fit LEACE (Belrose et al. 2023): the least change that gives Yes and No items the same mean hidden state."""
    # Lower `svd_tol`, since the concept-erasure library's default would leave a low-variance direction unerased.
    eraser = LeaceEraser.fit(torch.from_numpy(states).double(), torch.from_numpy(labels).double(), svd_tol=1e-8)
    return lambda state: eraser(torch.from_numpy(state).double()).float().numpy()
