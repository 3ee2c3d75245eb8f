"""An earlier model, as the place from which an iteration starts."""

from typing import Any

import numpy as np

from anypca._backend import Rows
from anypca._inputs.containers.base import Unpacked
from anypca._inputs.layout import Layout
from anypca._inputs.names import some
from anypca._models.model import PCAModel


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
    theirs, ours = start.feature_names, opened.names
    if not (theirs and ours) or theirs == ours:
        return start.components
    position = {name: i for i, name in enumerate(theirs)}
    if missing := [name for name in ours if name not in position]:
        raise ValueError(f"start lacks the features {some(missing)}, which the data have.")
    library, order = start._library, np.array([position[name] for name in ours])
    return library.xp.take(start.components, library.indices(order), axis=-1)
