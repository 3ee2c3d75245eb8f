"""One pass over a stream: gather the moments now, and choose the components later."""

import math
import os
from dataclasses import dataclass
from typing import Any, Self, Unpack

from anypca._backend import Array, eager, library_of
from anypca._linalg import Engine, engine_of
from anypca._models.model import PCAModel
from anypca._models.store import Record
from anypca._pca.buffer import RowBuffer, capacity
from anypca._pca.fit import fit_source
from anypca._pca.options import FitOptions, Options
from anypca._sources.dense import DenseRows
from anypca._sources.known import KnownMoments
from anypca._sources.local import Labels, LocalRows
from anypca._sources.moments import Moments, merge
from anypca._sources.opening import open_rows
from anypca._sources.signature import Signature
from anypca._sources.weights import WeightTotals

_MATRICES = 5  # d × d arrays that are alive at once


def covariance_fits(source: LocalRows) -> bool:
    needed = _MATRICES * 8 * math.prod(source.batch_shape) * source.n_features**2
    return needed <= source.engine.memory()


def fit_moments(moments: Moments | None, signature: Signature | None, options: Options) -> PCAModel:
    if signature is None or moments is None or moments.n_rows == 0:
        raise ValueError("There are no rows to fit. Call update with a batch that has some.")
    engine = signature.engine
    source = KnownMoments(moments, signature, engine.eps(engine.wide), passes=1)
    return fit_source(source, options)


class Accumulator:
    """Gathers batches of rows, and gives the answer of `anypca.fit` on all of them.

    It keeps a float64 d × d matrix on the batches' device, and no reference to any batch.

    Args:
        feature_axis: As for `fit`, for batches of more than two axes.
        batch_dims: As for `fit`: this many leading axes of each batch index separate PCAs.

    Example:
        >>> import anypca
        >>> total = anypca.Accumulator()
        >>> total.update([[0, 0], [3, 4]]).update([[6, 8]]).fit(1).explained_variance.round(3)
        array([25.])
    """

    def __init__(self, *, feature_axis: int | None = None, batch_dims: int = 0) -> None:
        self.feature_axis, self.batch_dims = feature_axis, batch_dims
        self._signature: Signature | None = None
        self._moments: Moments | None = None
        self._buffer: RowBuffer | None = None

    @eager
    def update(self, batch: Any, weights: Array = None, *, feature_axis: int | None = None) -> Self:
        """Add a batch of any size, with a weight or a mask for its rows. A bad one adds nothing."""
        names = self._signature.names if self._signature else None
        axis = self.feature_axis if feature_axis is None else feature_axis
        return self._add(open_rows(batch, weights, axis, self.batch_dims, Labels(names)))

    def _add(self, part: LocalRows) -> Self:
        signature = part.signature
        if self._signature is not None:
            signature = self._signature.joined(signature, "this batch")
        elif not covariance_fits(part):
            raise ValueError(
                f"The covariance of {part.n_features} features does not fit in memory. Use "
                "fit_batches, which then reads the batches several times."
            )
        with part.engine.working():
            if not isinstance(part, DenseRows) or 2 * part.column_length > capacity(part):
                self._measure(part)
            elif part.n_rows:
                self._buffer_for(part).append(part)
        self._signature = signature
        return self

    def _buffer_for(self, part: DenseRows) -> RowBuffer:
        if self._buffer is not None and not self._buffer.has_room_for(part):
            self._empty_buffer()
        if self._buffer is None or not self._buffer.has_room_for(part):
            self._buffer = RowBuffer(part)
        return self._buffer

    def _measure(self, part: LocalRows) -> None:
        self._merge(part.engine, part.moments(part.engine.wide, cross=True, each_column=True))

    def _merge(self, engine: Engine, moments: Moments) -> None:
        self._moments = moments if self._moments is None else merge(engine, self._moments, moments)

    def _empty_buffer(self) -> None:
        if self._buffer is not None and self._buffer.length:
            self._measure(self._buffer.contents())
            self._buffer.clear()

    def _flush(self) -> None:
        """Bring the moments up to date, and free the buffer."""
        if self._signature is not None:
            with self._signature.engine.working():
                self._empty_buffer()
        self._buffer = None

    def merge(self, other: "Accumulator") -> Self:
        """Add all that `other` has gathered, on whichever device. `other` keeps it too."""
        other._flush()
        if other._signature is not None:
            self._absorb(other._signature, other._moments)
        return self

    def _absorb(self, theirs: Signature, moments: Moments | None) -> None:
        ours = self._signature or theirs._replace(n_rows=0)
        engine, order = ours.engine, None
        if ours.names and theirs.names and set(ours.names) == set(theirs.names):
            position = {name: i for i, name in enumerate(theirs.names)}
            order, theirs = [position[name] for name in ours.names], theirs._replace(names=None)
        signature = ours.joined(theirs._replace(engine=ours.engine), "the other accumulator")
        if moments is not None and moments.n_rows:
            with ours.engine.working():
                moments = moments.moved(engine)
                self._merge(engine, moments.reordered(engine, order) if order else moments)
        self._signature, self.batch_dims = signature, len(signature.shape) - 1

    @property
    def n_samples(self) -> float:
        """The number of rows so far, or the sum of their weights: the largest, with a batch."""
        self._flush()
        if self._moments is None:
            return 0
        return float(library_of(self._moments.weight).xp.max(self._moments.weight))

    @eager
    def fit(
        self, n_components: int | float | None = None, **options: Unpack[FitOptions]
    ) -> PCAModel:
        """The PCA of all rows so far, with the arguments of `anypca.fit`. More rows may follow."""
        settings = Options(n_components, **options)
        self._flush()
        return fit_moments(self._moments, self._signature, settings)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state to a safetensors file, atomically. `anypca.load` resumes from it."""
        self._flush()
        signature = self._signature and self._signature[1:]
        moments = _SavedMoments.of(self._moments) if self._moments else None
        _Saved(self.feature_axis, self.batch_dims, signature, moments).save(path)

    def __getstate__(self) -> dict[str, Any]:
        self._flush()
        state = dict(vars(self))
        if self._signature is not None:  # an engine cannot be pickled, but an array of it can
            state["_signature"] = (self._signature.engine.library.zeros((0,)), *self._signature[1:])
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if state["_signature"] is not None:
            like, *rest = state["_signature"]
            self._signature = Signature(engine_of(like), *rest)

    def __repr__(self) -> str:
        if self._signature is None:
            return "Accumulator(empty)"
        engine, _, shape, *_, n_rows = self._signature
        return f"Accumulator({n_rows:,} rows of {shape[-1]} features, {engine.library})"


@dataclass(frozen=True)
class _SavedMoments(Record, kind="moments"):
    n_rows: int
    weight: Array
    shift: Array
    offset: Array
    unit: Array
    variance: Array
    covariance: Array

    @classmethod
    def of(cls, m: Moments) -> "_SavedMoments":
        return cls(m.n_rows, m.weight, m.shift, m.offset, m.unit, m.variance, m.covariance)

    def restored(self) -> Moments:
        weights = WeightTotals(self.n_rows, self.weight, self.weight, True)
        return Moments(weights, self.shift, self.offset, self.unit, self.variance, self.covariance)


@dataclass(frozen=True)
class _Saved(Record, kind="accumulator"):
    feature_axis: int | None
    batch_dims: int
    signature: tuple[Any, ...] | None  # without its engine
    moments: _SavedMoments | None

    def _loaded(self, like: Array) -> Accumulator:
        total = Accumulator(feature_axis=self.feature_axis, batch_dims=self.batch_dims)
        moments = self.moments.restored() if self.moments else None
        if self.signature is not None:
            total._absorb(Signature(engine_of(like), *self.signature), moments)
        return total
