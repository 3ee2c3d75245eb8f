"""The leading components from products with the data alone: block Lanczos with locking.

A product is only accurate relative to the largest eigenvalue that it involves. So a steep spectrum
is found in stages. The pairs that a stage has resolved are locked, and the next stage runs in their
orthogonal complement (Saad, 2011, chapter 4). One Rayleigh–Ritz step then joins the stages.
"""

from typing import Protocol

import numpy as np

from anypca._backend import HostArray, Rows
from anypca._linalg.eigenpairs import Eigenpairs, joined, no_pairs
from anypca._linalg.graded import graded_eigh
from anypca._solve import lanczos, refinement
from anypca._solve.operators import Data


class Rule(refinement.Rule, Protocol):
    def after(self, locked: Eigenpairs) -> lanczos.Rule:
        """The stopping rule for the stage that follows these pairs."""

    def count_resolved(self, found: Eigenpairs, quotients: HostArray) -> int:
        """How many of all pairs so far can be locked.

        `quotients` give the scale of the last stage's rounding, as `lanczos.py` explains.
        """


def solve(
    data: Data, rule: Rule, pace: lanczos.Pace, rng: np.random.Generator, guesses: Rows = None
) -> Eigenpairs:
    """`guesses` are rows that may be near the leading eigenvectors, in their order."""
    engine = data.engine
    locked = no_pairs(engine, data.batch_shape, data.size)
    while True:
        has_guesses = guesses is not None and guesses.shape[-2] > locked.length
        left = guesses[..., locked.length :, :] if has_guesses else None
        stage, quotients = lanczos.solve(data, rule.after(locked), pace, rng, locked.vectors, left)
        found = joined(engine, locked, stage)
        resolved = rule.count_resolved(found, quotients)
        if resolved == found.length:
            return found if locked.length == 0 else best_in_span(data, rule, found)
        locked = found.leading(resolved)


def best_in_span(data: Data, rule: refinement.Rule, found: Eigenpairs) -> Eigenpairs:
    """The Ritz pairs of the vectors that were `found`, with their measured residuals."""
    matmul, nothing = data.engine.products.matmul, found.values[..., :0, :]
    matrix, diagonal, products = refinement.project(data, found.vectors, known=nothing)
    values, rotation = graded_eigh(data.engine, matrix, rule.resolution)
    vectors = matmul(rotation, found.vectors)
    residuals = data.engine.products.row_norms(matmul(rotation, products) - values * vectors)
    pairs = Eigenpairs(values, vectors, rule.refined_error(values, rotation, diagonal), residuals)
    return pairs.leading(rule.wanted(values))
