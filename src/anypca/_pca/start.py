"""An earlier model or SVD, as the place from which an iteration starts."""

from typing import Any

from anypca._backend import Array, Rows, is_complex, is_sparse, library_of
from anypca._inputs.containers.arrays import to_array
from anypca._inputs.containers.base import Unpacked
from anypca._inputs.layout import Layout
from anypca._models.components import positions_in
from anypca._models.model import PCAModel


def checked_vh(start: Any, x: Array) -> Array:
    """The `start` of an SVD of `x` as a constant array, or None."""
    if start is None:
        return None
    if isinstance(start, PCAModel) or hasattr(start, "Vh") or is_sparse(start):
        raise TypeError(
            "start must be a dense array: the Vh of an earlier SVD, or the components of a model. "
            f"But it is a {type(start)}."
        )
    start, (*batch, _, d) = to_array(start, "start"), x.shape
    shape, library = tuple(start.shape), library_of(start)
    if len(shape) < 2 or (*shape[:-2], shape[-1]) != (*batch, d):
        expected = ", ".join(map(str, (*batch, "k", d)))
        raise ValueError(
            f"start must be an earlier Vh, of shape ({expected}), but has the shape {shape}."
        )
    if is_complex(start.dtype) and is_complex(x.dtype):
        return library.constant(start)
    return library.cast(library.constant(start), library.float_for(start.dtype))


def start_vectors(start: Any, opened: Unpacked, batch_dims: int) -> Rows:
    """The components of the model `start` in the order of the features of the data."""
    if not isinstance(start, PCAModel):
        raise TypeError(f"start must be the PCAModel of an earlier fit, but is a {type(start)}.")
    shape = tuple(opened.values.shape)
    batch, _, width = Layout.of(shape, opened.feature_axis, batch_dims).split(shape)
    if (start.batch_shape, start.n_features) != (batch, width):
        raise ValueError(
            f"start has {start.n_features} features and the batch shape {start.batch_shape}, but "
            f"the data have {width} and {batch}."
        )
    if is_complex(start.components.dtype) and not is_complex(opened.values.dtype):
        raise TypeError("start is a model of complex data, but the data are real.")
    theirs, ours = start.feature_names, opened.names
    if not (theirs and ours) or theirs == ours:
        return start.components
    library, order = start._library, positions_in(start, ours, "start")
    return library.xp.take(start.components, library.indices(order), axis=-1)
