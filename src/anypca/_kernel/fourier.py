"""Random Fourier features (Rahimi and Recht, 2007).

A kernel of x − y is the mean of 2·cos(ω·x + φ)·cos(ω·y + φ), over frequencies ω from its Fourier
transform and uniform phases φ. So the PCA of m such cosines, times √(2/m), estimates its own.
"""

import math

import numpy as np

from anypca._backend import HostArray
from anypca._kernel import feature_pca, features
from anypca._kernel.kernel import Kernel
from anypca._kernel.solution import Solution
from anypca._kernel.survey import survey
from anypca._rows.copies import sample_rows
from anypca._rows.local import LocalRows
from anypca._solve.pairs import Request

_SAMPLE_ROWS = 1000  # that the model keeps, which is enough to fix its signs and learn its inverse
_MOST_VARIANCE = 1 / 2  # that of a cosine whose angle takes all values
# Cosines that vary less than this keep under five of float32's digits, too few for the contract.
_LEAST_VARIANCE = 1e-4


def solve(source: LocalRows, kernel: Kernel, m: int, request: Request) -> Solution:
    engine, rng = source.engine, np.random.default_rng(request.seed)
    feature_pca.require_room(source, m, m + min(_SAMPLE_ROWS, source.n_rows), "Fourier features")
    found = survey(source, kernel, sample_rows(source, _SAMPLE_ROWS, rng))
    origin = engine.cast(found.mean[0, :], source.dtype)
    waves = engine.from_numpy(_draw_waves(found.kernel, m, source.n_features, rng), source.dtype)
    # A cosine's variance is (1 − the mean of the kernel) / 2, which starts out as the exponent.
    variance = np.minimum(found.exponents, _MOST_VARIANCE).mean()
    dtype = engine.wide if variance < _LEAST_VARIANCE else source.dtype
    cosines = features.fourier(engine, origin, waves, dtype)
    solution = feature_pca.solve(source, found, cosines, math.sqrt(2 / m), request, "fourier")
    return solution._replace(origin=origin, waves=waves)


def _draw_waves(kernel: Kernel, count: int, width: int, rng: np.random.Generator) -> HostArray:
    """Rows of a frequency and a phase. Each frequency comes as a cosine and as a sine."""
    gamma, shape = kernel.gamma or 0.0, (math.ceil(count / 2), width)
    if kernel.function == "rbf":
        frequencies = rng.standard_normal(shape) * (2 * gamma) ** 0.5
    else:
        frequencies = rng.standard_cauchy(shape) * gamma
    phases = rng.uniform(0, 2 * np.pi, (shape[0], 1))
    return np.block([[frequencies, phases], [frequencies, phases + np.pi / 2]])[:count]
