"""Checks on the rows that a kernel model keeps, and on their kernel."""

from typing import Any

import numpy as np

from anypca._backend import Array
from anypca._kernel.features import similarity
from anypca._kernel.kernel import Kernel
from anypca._linalg import Engine
from anypca._sources.copies import all_rows
from anypca._sources.local import Labels, LocalRows
from anypca._sources.opening import open_rows

_TRIAL_ROWS = 256


def kept_rows(source: LocalRows) -> Array:
    """A dense copy of all rows, if there is room for it."""
    if 3 * 8 * source.n_rows * source.n_features > source.engine.memory():
        raise ValueError(
            f"An exact kernel PCA keeps its {source.n_rows} × {source.n_features} rows as a dense "
            'array, which does not fit in memory. Pass landmarks=1000, or kernel="precomputed".'
        )
    return all_rows(source)


def given_landmarks(source: LocalRows, landmarks: Any) -> Array:
    """The caller's own landmarks, checked, as an array of the engine."""
    given = open_rows(landmarks, labels=Labels(source.feature_names))
    if given.n_features != source.n_features or given.n_rows < 2:
        raise ValueError(
            f"landmarks must be a count, or at least 2 rows of {source.n_features} features, but "
            f"has {given.n_rows} rows of {given.n_features}."
        )
    if fault := given.find_non_finite():
        raise ValueError(f"landmarks are not finite. {fault}")
    return source.engine.convert(all_rows(given), source.dtype)


def asymmetry(engine: Engine, matrix: Array) -> float:
    """How far K·v and Kᵀ·v differ for a random v, which is far cheaper than comparing entries."""
    xp, dtype = engine.xp, engine.float_for(matrix.dtype)
    probe = engine.from_numpy(np.random.default_rng(0).standard_normal(matrix.shape[:1]), dtype)
    matrix = engine.cast(matrix, engine.product_dtype(dtype))
    probe = engine.cast(probe, matrix.dtype)
    right, left = matrix @ probe, probe @ matrix
    return float(xp.max(abs(right - left))) / (float(xp.max(abs(right))) or 1.0)


def check_symmetric(engine: Engine, matrix: Array) -> None:
    if asymmetry(engine, matrix) > 1e-3:
        raise ValueError(
            "A kernel must be symmetric, but K[i, j] and K[j, i] differ. If that is expected, use "
            "their mean."
        )


def check_function(engine: Engine, kernel: Kernel, rows: Array) -> None:
    """Try a user's kernel on a few rows."""
    if callable(kernel.function):
        first = rows[: min(_TRIAL_ROWS, rows.shape[0]), :]
        values = similarity(kernel, engine, engine.export(first), rows.dtype)
        check_symmetric(engine, values(first))
