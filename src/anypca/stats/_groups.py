"""Labels that users attach to rows."""

from typing import Any

import numpy as np

from anypca._backend import HostArray
from anypca._inputs.dispatch import aligned, values_of
from anypca._inputs.groups import check_shape, shape_of


def labels_of(index: Any, chosen: HostArray) -> tuple[Any, ...]:
    """The labels in a pandas `index` of the rows in the mask `chosen`, or else their positions."""
    return tuple((np.flatnonzero(chosen) if index is None else index[chosen]).tolist())


def one_per_row(model: Any, x: Any, values: Any, name: str) -> Any:
    """`values` in the order of the rows of `x`: a vector, or in the shape of its samples."""
    values = aligned(values, x, name, model.feature_names)
    if len(shape_of(values)) > 1:
        samples = model._mapper.layout.split(np.shape(values_of(x, model.feature_names)))[1]
        check_shape(values, samples, name)
    return values
