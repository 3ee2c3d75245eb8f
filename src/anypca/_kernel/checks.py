"""Checks on the rows that a kernel model keeps, and on their kernel."""

import math
from typing import Any

import numpy as np

from anypca._backend import DType, Rows, Square
from anypca._kernel.features import similarity
from anypca._kernel.kernel import Kernel
from anypca._linalg import Engine
from anypca._linalg.memory import require_memory
from anypca._linalg.transfer import to_host
from anypca._linalg.workers import spans
from anypca._rows.copies import all_rows
from anypca._rows.local import Labels, LocalRows
from anypca._rows.opening import open_rows

WIDE_BYTES = 8
# Kept rows exist as they are, as differences from their mean, and twice on the way to a product.
ROW_COPIES = 4
_TRIAL_ROWS = 256  # enough to show a mistake in a function, and quick even for a slow one
_MOST_ASYMMETRY = 1e-3  # about what rounding to half precision explains


def kept_rows(source: LocalRows) -> Rows:
    """A dense copy of all rows, if there is room for it."""
    n, d = source.n_rows, source.n_features
    require_memory(
        source.engine,
        ROW_COPIES * WIDE_BYTES * n * d,
        f"An exact kernel PCA, which keeps its {n:,} × {d:,} rows as a dense array,",
        'Pass landmarks=1000, or kernel="precomputed".',
    )
    return all_rows(source)


def open_landmarks(source: LocalRows, landmarks: Any) -> LocalRows:
    """The caller's own landmarks, checked."""
    given = open_rows(landmarks, labels=Labels(source.feature_names))
    if given.n_features != source.n_features or given.n_rows < 2:
        raise ValueError(
            f"landmarks must be a count, or at least 2 rows of {source.n_features} features, but "
            f"has {given.n_rows} rows of {given.n_features}."
        )
    if fault := given.find_non_finite():
        raise ValueError(f"landmarks are not finite. {fault}")
    return given


def asymmetry(engine: Engine, matrix: Square, dtype: DType) -> float:
    """How far K·v and Kᵀ·v differ for a random v, which is far cheaper than comparing entries.

    It is NaN if an entry is not finite.
    """
    xp, dot, n = engine.xp, engine.products.dot, matrix.shape[0]
    probe = engine.from_numpy(np.random.default_rng(0).standard_normal((1, n)), dtype)
    right, left = [], engine.zeros((1, n), dtype)
    for span in spans(n, max(engine.block_size // n, 1)):
        strip = engine.cast(matrix[span, :], dtype)
        right.append(dot(probe, strip.mT))
        left += dot(probe[:, span], strip)
    gap, size = to_host(engine, xp.max(abs(xp.concat(right, axis=1) - left)), xp.max(abs(left)))
    return float(gap) / (float(size) or 1.0) if math.isfinite(gap) else math.nan


def refuse_asymmetry(measured: float) -> None:
    if measured > _MOST_ASYMMETRY:
        raise ValueError(
            "A kernel must be symmetric, but K[i, j] and K[j, i] differ. If that is expected, use "
            "their mean."
        )


def check_function(engine: Engine, kernel: Kernel, rows: Rows) -> None:
    """Try a user's kernel on a few rows."""
    if callable(kernel.function):
        first = rows[: min(_TRIAL_ROWS, rows.shape[0]), :]
        among = similarity(kernel, engine, first, rows.dtype)(first)
        refuse_asymmetry(asymmetry(engine, among, rows.dtype))
