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
