"""Whether some common factors, and noise of each variable's own, explain all correlations.

A PCA takes the noise to be equal in all variables. Where it is not, as after standardising, each
further component predicts a little better, although it describes nothing that variables share.
"""

import math

import numpy as np

from anypca._backend import HostArray
from anypca._models.model import PCAModel
from anypca.stats._host import on_host, spectrum

_TRACY_WIDOM = 2.02  # the 99% quantile of that law, which the largest eigenvalue of noise follows
_LEAST_NOISE = 1e-8  # as a share of a variable's variance
_MOST_STEPS, _SETTLED = 100, 1e-3


def correlations_of(model: PCAModel) -> HostArray:
    """Those of the variables that vary, under the model as a normal distribution."""
    variances = on_host(model.feature_variance)
    axes = on_host(model.components)[:, variances > 0] / variances[variances > 0] ** 0.5
    matrix = axes.T * (spectrum(model) - on_host(model.noise_variance)) @ axes
    np.fill_diagonal(matrix, 1)
    return matrix


def factors_suffice(correlations: HostArray, n: float, k: int) -> bool:
    """Whether a factor analysis with k factors leaves only what n rows of noise would show."""
    d = len(correlations)
    if (d - k) ** 2 <= d + k:  # so many factors have a parameter for each correlation
        return False
    edge = 1 + math.sqrt(d / n)
    most = edge**2 + _TRACY_WIDOM * edge * (n**-0.5 + d**-0.5) ** (1 / 3) / math.sqrt(n)
    noise = np.ones(d)
    for _ in range(_MOST_STEPS):
        # Maximum likelihood is a PCA in the units in which all variables have noise of variance 1.
        values, vectors = np.linalg.eigh(correlations / np.sqrt(np.outer(noise, noise)))
        rest = vectors[:, : d - k] ** 2
        found = rest @ values[: d - k] / np.maximum(rest.sum(axis=1), _LEAST_NOISE)
        before, noise = noise, np.clip(noise * found, _LEAST_NOISE, 1)
        if np.allclose(noise, before, rtol=_SETTLED, atol=0):
            break
    return bool(values[d - k - 1] <= most)
