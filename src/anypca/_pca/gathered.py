"""All that a fit needs of a stream whose rows are gone."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from anypca._backend import Array
from anypca._inputs.names import checked_names
from anypca._linalg import Engine
from anypca._linalg.complex import dtype_like
from anypca._linalg.transfer import to_device
from anypca._models.model import PCAModel
from anypca._pca.fit_source import fit_source
from anypca._pca.options import Options
from anypca._pca.sketch import Sketch, fit_sketch, merge_sketches
from anypca._rows.complex import operator_for
from anypca._rows.known import KnownMoments
from anypca._rows.moments import Moments, merge
from anypca._rows.signature import Signature
from anypca._solve.contract import MATRIX_RESOLUTION

_FLOAT32_EPS = float(np.finfo(np.float32).eps)


class History(NamedTuple):
    """How the moments came about. Of two streams that are merged, the larger value counts."""

    matrix_eps: float = 0.0  # that of the least accurate product
    rounded_rows: bool = False  # whether some rows were rounded about as finely as float32 is
    weights_count_rows: bool = False  # whole or not, as in a file of version 1

    def joined(self, other: "History") -> "History":
        return History._make(map(max, self, other))


class Gathered(NamedTuple):
    signature: Signature | None = None  # None before the first batch
    moments: Moments | None = None  # on the signature's engine; None before the first row
    history: History = History()

    def merged(self, other: "Gathered", what: str, names: Any = None) -> "Gathered":
        """Both together, on this one's engine if it has one. `what` names the other in errors.

        `names` gives the order of the columns if this one is still empty.
        """
        theirs, moments = other.signature, other.moments
        history = self.history.joined(other.history)
        if theirs is None:
            return self._replace(history=history)
        names = checked_names(names, theirs.dimension) if names else theirs.names
        ours = self.signature or theirs._replace(n_rows=0, names=names)
        engine, order = ours.engine, None
        if ours.names and theirs.names and set(ours.names) == set(theirs.names):
            position = {name: i for i, name in enumerate(theirs.names)}
            order, theirs = [position[name] for name in ours.names], theirs._replace(names=None)
        signature = ours.joined(theirs._replace(engine=engine), what)
        if moments is None:
            return Gathered(signature, self.moments, history)
        with engine.working():
            moments = moments.moved(engine)
            if order:
                columns = [ours.parts * i + part for i in order for part in range(ours.parts)]
                moments = moments.reordered(engine, columns)
            history = history.joined(History(engine.eps(engine.wide)))
            return Gathered(signature, merge_if_any(engine, self.moments, moments), history)

    def n_samples(self) -> float:
        if self.signature is None or self.moments is None:
            return 0
        counts = self.moments.weights.n_samples(
            "counts" if self.history.weights_count_rows else None
        )
        return float(counts.max())

    def _known(self, options: Options) -> tuple[KnownMoments, Options]:
        """As a source, with the options that its history calls for."""
        signature, moments, history = self
        if signature is None or moments is None:
            raise ValueError("There are no rows to fit. Call update with a batch that has some.")
        if history.weights_count_rows:
            if options.weight_kind == "relative":
                raise ValueError(
                    "The weights of an accumulator from a file of format version 1 count rows. "
                    "They cannot be relative, as the file does not hold the sum of their squares."
                )
            options = replace(options, weight_kind="counts")
        eps = history.matrix_eps
        if history.rounded_rows and not signature.single:  # float64 batches came later
            eps = max(eps, _FLOAT32_EPS)
        return KnownMoments(moments, signature, eps, passes=1), options

    def covariance(self, options: Options) -> Array:
        """The matrix that `fit` decomposes, as a new array in the model's dtype."""
        source, options = self._known(options)
        engine = source.engine
        with engine.working():
            convention = options.convention(source.signature)
            operator = operator_for(source).of(source, convention, engine.wide, cross=True)
            norm, limits = operator.scaling.norm, engine.xp.finfo(source.dtype)
            largest = norm * norm * operator.scaling.inflation
            if largest.min() < float(limits.smallest_normal) or largest.max() > float(limits.max):
                raise ValueError(
                    f"The variances are out of the range of float{limits.bits}. Rescale the data."
                )
            matrix = operator.matrix().matrix
            matrix *= to_device(engine, largest)[0]
            if source.parts > 1:  # `numpy.cov` puts the conjugate on the second factor
                matrix = matrix.mT
            return engine.export(engine.cast(matrix, dtype_like(matrix, source.dtype)))

    def fit(self, options: Options) -> PCAModel:
        source, options = self._known(options)
        if isinstance(self.moments, Sketch):
            return fit_sketch(source, self.moments, options)
        model, eps = fit_source(source, options), source.matrix_eps
        if eps < _FLOAT32_EPS:
            return model
        reason = (
            f"{model.diagnostics.reason}, and to float32's accuracy: each variance may be off by "
            f"{MATRIX_RESOLUTION * eps:.2g} of the largest, and smaller ones are null"
        )
        return replace(model, diagnostics=replace(model.diagnostics, reason=reason))


def merge_if_any(engine: Engine, a: Moments | None, b: Moments | None) -> Moments | None:
    if a is None or b is None:
        return a or b
    if isinstance(a, Sketch) and isinstance(b, Sketch):
        return merge_sketches(engine, a, b)
    return merge(engine, a, b)
