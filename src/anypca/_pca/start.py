"""An earlier model, as the place from which an iteration starts."""

from typing import Any

import numpy as np

from anypca._backend import Rows
from anypca._inputs.names import some
from anypca._models.model import PCAModel
from anypca._sources.source import Source


def start_vectors(start: Any, source: Source) -> Rows:
    """The components of the model `start` in the order of the features of `source`."""
    if not isinstance(start, PCAModel):
        raise TypeError(f"start must be the PCAModel of an earlier fit, but is a {type(start)}.")
    if (start.batch_shape, start.n_features) != (source.batch_shape, source.n_features):
        raise ValueError(
            f"start has {start.n_features} features and the batch shape {start.batch_shape}, but "
            f"the data have {source.n_features} and {source.batch_shape}."
        )
    theirs, ours = start.feature_names, source.feature_names
    if not (theirs and ours) or theirs == ours:
        return start.components
    position = {name: i for i, name in enumerate(theirs)}
    if missing := [name for name in ours if name not in position]:
        raise ValueError(f"start lacks the features {some(missing)}, which the data have.")
    library, order = start._library, np.array([position[name] for name in ours])
    return library.xp.take(start.components, library.indices(order), axis=-1)
