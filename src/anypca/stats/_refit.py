"""One data set, fitted again and again with other weights on its rows."""

import math
from dataclasses import replace
from typing import Any

from anypca._backend import Array, is_dask, library_of
from anypca._inputs.checks import as_array, check_weights
from anypca._inputs.frames import aligned, row_labels, values_of
from anypca._inputs.layout import Layout
from anypca._linalg import engine_for
from anypca._models.model import PCAModel
from anypca._pca.fit import fit


class Refitter:
    """Weights leave the rows where they are, uncopied, whatever kind of array holds them.

    Attributes:
        model: The fit with the user's own weights.
        weights: Those weights, or ones, as a vector on the rows' device.
    """

    def __init__(self, x: Any, n_components: Any, what: str, options: dict[str, Any]) -> None:
        if isinstance(x, PCAModel):
            raise TypeError(f"{what} fits models of its own. Pass the rows, and not a model.")
        if options.get("batch_dims"):
            raise ValueError(f"{what} needs a single PCA. Pass the matrices one at a time.")
        self.model = fit(x, n_components, **options)
        self._options = {**options, "progress": False}
        weights = aligned(self._options.pop("weights", None), x, "weights")
        self.labels = row_labels(x)
        self.x = x if is_dask(x) else as_array(values_of(x))
        self.shape = Layout(0, self.model.feature_axis).split(tuple(self.x.shape))[1]
        self.engine = engine = engine_for(library_of(self.model.components), native=True)
        if weights is None:
            self.weights = engine.ones((math.prod(self.shape),))
        else:
            weights = weights.compute() if is_dask(weights) else weights
            self.weights = self.flat(check_weights(weights, engine, (), self.shape))

    def flat(self, values: Array) -> Array:
        return self.engine.xp.reshape(values, (-1,))

    def fit(self, weights: Array, n_components: Any) -> PCAModel:
        weights = self.engine.xp.reshape(weights, self.shape)
        model = fit(self.x, n_components, weights=weights, **self._options)
        return replace(model, feature_names=self.model.feature_names)
