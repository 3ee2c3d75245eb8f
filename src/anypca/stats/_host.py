"""Small arrays between a model's device and the host, where formulas run in float64."""

import numpy as np

from anypca._backend import Array, HostArray, library_of
from anypca._models.model import PCAModel


def on_host(array: Array) -> HostArray:
    """`array` as a float64 NumPy array."""
    return np.asarray(library_of(array).to_numpy(array), dtype=np.float64)


def on_device(model: PCAModel, array: HostArray) -> Array:
    """A NumPy array in the library, on the device and in the precision of `model`."""
    return model._library.from_numpy(array, model.components.dtype)


def spectrum(model: PCAModel) -> HostArray:
    """The variances on the host, with 0 for null components."""
    variances = on_host(model.explained_variance).copy()
    variances[model.rank :] = 0
    return variances


def nonzero_variances(model: PCAModel) -> HostArray:
    """The variances of the variables that are not constant, after scaling."""
    variances = on_host(model.feature_variance)
    return variances[variances > 0]


def covariance_root(model: PCAModel) -> HostArray:
    """R with a row for each component, for which RᵀR is the covariance that they explain."""
    varies = on_host(model.feature_variance) > 0
    return np.sqrt(spectrum(model))[:, None] * on_host(model.components) * varies


def correlation_root(model: PCAModel) -> HostArray:
    """The same for the standardised variables, which makes it the transposed loadings."""
    variances = on_host(model.feature_variance)
    return covariance_root(model) / np.sqrt(np.where(variances > 0, variances, np.inf))


def eps_of(model: PCAModel) -> float:
    return model._library.eps(model.components.dtype)
