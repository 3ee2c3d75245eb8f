"""One pass over a stream: gather the moments now, and choose the components later."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self, SupportsIndex, Unpack

import numpy as np

from anypca._backend import Array, eager
from anypca._backend.interrupts import holding
from anypca._inputs.arguments import check_flag, real_number, whole_number
from anypca._inputs.dispatch import FeatureAxis
from anypca._inputs.names import checked_names
from anypca._linalg import engine_of
from anypca._models.files import FilePath
from anypca._models.format import SIGNATURE_ITEMS
from anypca._models.model import PCAModel
from anypca._models.pickling import for_pickle, loadable
from anypca._models.store import Record
from anypca._pca.gathered import Gathered, History
from anypca._pca.options import FitOptions, Options, stream_options
from anypca._pca.sketch import Sketch
from anypca._pca.stream import Stream
from anypca._rows.moments import Moments
from anypca._rows.signature import Signature
from anypca._rows.weights import WeightKind, WeightTotals


class Accumulator:
    """Gathers batches of rows, and gives the answer of `anypca.fit` on all of them.

    It keeps a float64 d × d matrix on the batches' device, and no reference to any batch. Threads
    may share it. A call that raises or is interrupted has added all of its rows or none.

    Small batches are copied, and wait until there are enough for an efficient product. They take at
    most the matrix's memory, or 2 MB on a GPU and 32 MB on the CPU if that is more. At their peak,
    updating and fitting need six to nine matrices, and on the CPU up to 100 MB more. The first
    batch raises an error if that is not free. Values and weights beyond about 1e300 are refused.

    On a GPU, an update waits once to check its values. One that multiplies waits again for weights
    that are not a boolean mask, for sparse rows, and for squares outside the range of float32.

    Args:
        feature_axis: As for `fit`, for batches of more than two axes.
        feature_names: As for `fit`.
        batch_dims: As for `fit`: this many leading axes of each batch index separate PCAs.
        exact: If false, float32 and half-precision batches are multiplied at float32's accuracy.
            That is faster, but resolves variances only to about 1e-5 of the largest, or 5e-5 on
            tensor cores. `save`, `merge` and `fit_distributed` pass that resolution on. It has no
            effect on float64 and integer batches, or on a sketch.
        decay: A factor such as 0.99. Each update first multiplies the weights of all earlier rows
            by it, so that the fit follows data that drift. The weights are then relative, and
            the model rests on about (1 + decay)/(1 − decay) batches. A column that stops varying
            counts as constant once its deviation has faded below the rounding of what it was.
        sketch: Keep only this many directions in place of the matrix, for very wide rows. Four
            times the number of components is a good choice. The model is then an approximation,
            and its `diagnostics.sketch_error` bounds the error. A sketch of r directions takes
            about 8·r·d operations in float64 for each row, and the memory of twelve r × d matrices
            with r at least 32. It refuses `standardize` and `covariance`, as it chooses directions
            in the units of the data. Sketches merge if they have the same r.

    Example:
        >>> import anypca
        >>> total = anypca.Accumulator()
        >>> total.update([[0, 0], [3, 4]]).update([[6, 8]]).fit(1).explained_variance.round(3)
        array([25.])
    """

    def __init__(
        self,
        *,
        feature_axis: FeatureAxis = None,
        feature_names: Any = None,
        batch_dims: int = 0,
        exact: bool = True,
        decay: float | None = None,
        sketch: int | None = None,
    ) -> None:
        if decay is not None and not 0 < real_number(decay, "decay") <= 1:
            raise ValueError(f"decay must be above 0 and at most 1, as 0.99 is, but is {decay!r}.")
        self._decay = None if decay is None else float(decay)
        self.feature_axis, self._batch_dims = feature_axis, batch_dims
        self._feature_names = None if feature_names is None else checked_names(feature_names)
        size = None if sketch is None else whole_number(sketch, "sketch", least=1)
        self._stream = Stream(check_flag(exact, "exact"), sketch=size)
        # One for each process, as a forked child inherits locks that no thread of its own holds.
        self._locks: dict[int, threading.RLock] = {}

    def _advance(self, step: Callable[[Stream], Stream]) -> Stream:
        """The only change that an accumulator knows: one assignment, after all work is done."""
        # It is reentrant so that a signal handler can save. No other is taken while it is held.
        lock = self._locks.setdefault(os.getpid(), threading.RLock())

        def advance() -> Stream:
            self._stream = stream = step(self._stream)
            return stream

        return holding(lock, advance)

    @property
    def batch_dims(self) -> int:
        signature = self._stream.signature
        return self._batch_dims if signature is None else len(signature.shape) - 1

    @property
    def exact(self) -> bool:
        return self._stream.exact

    @property
    def decay(self) -> float | None:
        return self._decay

    @property
    def sketch(self) -> int | None:
        return self._stream.sketch

    @eager
    def update(
        self, batch: Any, weights: Array = None, *, feature_axis: FeatureAxis = None
    ) -> Self:
        """Add a batch of any size, with optional weights or a mask for its rows.

        A bad batch, such as one with NaN, raises an error and adds nothing.
        """
        axis = self.feature_axis if feature_axis is None else feature_axis
        self._advance(
            lambda stream: stream.decayed(self._decay).added(
                batch, weights, axis, self.batch_dims, feature_names=self._feature_names
            )
        )
        return self

    @eager
    def merge(self, other: "Accumulator") -> Self:
        """Add all rows of `other`, which may be on another device, and does not change.

        No `decay` is applied: the rows of both keep their current weights.
        """
        if not isinstance(other, Accumulator):
            raise TypeError(f"merge takes an Accumulator, but got a {type(other).__name__}.")
        if other.sketch != self.sketch:
            raise ValueError(
                "Accumulators merge only if they keep equally many directions, but this one has "
                f"sketch={self.sketch} and the other sketch={other.sketch}."
            )
        theirs = other._gathered()
        self._advance(lambda stream: stream.merged(theirs, self._feature_names))
        return self

    @property
    def n_samples(self) -> float:
        """The `n_samples` that `fit` would give now. With `batch_dims`, the largest of them."""
        return self._gathered().n_samples()

    @eager
    def fit(
        self, n_components: int | float | None = None, **options: Unpack[FitOptions]
    ) -> PCAModel:
        """The PCA of all rows so far. You can go on updating afterwards.

        The options are those of `anypca.fit`: `center`, `standardize`, `whiten`, `correction`,
        `weight_kind`, `tol` and `seed`.
        """
        settings = stream_options(n_components, options)
        return self._gathered().fit(settings)

    @eager
    def covariance(
        self, *, center: Any = True, correction: float = 1, weight_kind: WeightKind | None = None
    ) -> Array:
        """The d × d covariance of all rows so far, in the library and the dtype of their model.

        The options are those of `anypca.fit`. With `center=False` and `correction=0`, it is the
        mean of the rows' outer products.
        """
        if self.sketch:
            raise ValueError("A sketch keeps no covariance matrix. Gather the rows without sketch.")
        options = Options.of(None, center=center, correction=correction, weight_kind=weight_kind)
        return self._gathered().covariance(options)

    def save(self, path: FilePath) -> None:
        """Write the state to a safetensors file, atomically. `anypca.load` resumes from it."""
        _SavedAccumulator.of(self, self._gathered()).save(path)

    @eager
    def _gathered(self) -> Gathered:
        return self._advance(Stream.settled).gathered()

    def __getstate__(self) -> tuple["_SavedAccumulator", Array]:
        gathered = self._gathered()
        # An engine cannot be pickled, but an array of it can.
        like = gathered.signature and gathered.signature.engine.library.zeros((0,))
        return _SavedAccumulator.of(self, gathered), like

    def __setstate__(self, state: tuple["_SavedAccumulator", Array]) -> None:
        """For skops, which does not ask `__reduce_ex__`."""
        vars(self).update(vars(_resume(*state)))

    def __reduce_ex__(
        self, protocol: SupportsIndex
    ) -> tuple[Callable[..., "Accumulator"], tuple[Any, ...]]:
        saved, like = self.__getstate__()
        return _resume, (saved, for_pickle(like, protocol))

    def __repr__(self) -> str:
        signature = self._stream.signature
        parts = ["empty"]
        if signature is not None:
            size = f"{signature.n_rows:,} rows of {signature.dimension} features"
            parts = [size, str(signature.engine.library)]
        if not self.exact:
            parts.append("exact=False")
        if self.decay is not None:
            parts.append(f"decay={self.decay}")
        if self.sketch:
            parts.append(f"sketch={self.sketch}")
        return f"Accumulator({', '.join(parts)})"


def gathered_of(accumulator: Accumulator) -> Gathered:
    """All that it has gathered so far, which later updates do not change."""
    return accumulator._gathered()


def row_count(accumulator: Accumulator) -> int:
    """How many rows with weight it has been given. Unlike `n_samples`, this computes nothing."""
    signature = accumulator._stream.signature
    return 0 if signature is None else signature.n_rows


@dataclass(frozen=True)
class _SavedMoments(Record, kind="moments"):
    n_rows: int
    weight: Array
    shift: Array
    offset: Array
    unit: Array
    variance: Array
    covariance: Array
    effective: Array | None  # version 1 lacks it, and has no use for it
    whole: bool
    directions: Array = None  # of a sketch, as is `error`
    error: Array = None

    @classmethod
    def of(cls, moments: Moments) -> "_SavedMoments":
        return cls(
            n_rows=moments.n_rows,
            weight=moments.weights.total,
            shift=moments.shift,
            offset=moments.offset,
            unit=moments.unit,
            variance=moments.variance,
            covariance=moments.covariance,
            effective=moments.weights.effective,
            whole=moments.weights.whole,
            directions=getattr(moments, "directions", None),
            error=getattr(moments, "error", None),
        )

    def restored(self, sketch: int | None) -> Moments:
        effective = self.weight if self.effective is None else self.effective
        weights = WeightTotals(self.n_rows, self.weight, effective, self.whole)
        common = weights, self.shift, self.offset, self.unit, self.variance, self.covariance
        return Sketch(*common, sketch, self.directions, self.error) if sketch else Moments(*common)


@dataclass(frozen=True)
class _SavedAccumulator(Record, kind="accumulator"):
    feature_axis: FeatureAxis
    feature_names: tuple[Any, ...] | None
    batch_dims: int
    signature: tuple[Any, ...] | None  # its `SIGNATURE_ITEMS`
    moments: _SavedMoments | None
    exact: bool
    matrix_eps: float
    rounded_rows: bool
    weights_count_rows: bool
    decay: float | None
    rounding: float = 0.0
    largest: tuple[float, ...] | None = None
    sketch: int | None = None
    parts: int = 1

    @classmethod
    def of(cls, accumulator: Accumulator, gathered: Gathered) -> "_SavedAccumulator":
        signature, moments, history = gathered
        largest: Any = accumulator._stream.largest if moments else None
        return cls(
            feature_axis=accumulator.feature_axis,
            feature_names=accumulator._feature_names,
            batch_dims=accumulator.batch_dims,
            signature=signature and tuple(getattr(signature, name) for name in SIGNATURE_ITEMS),
            moments=_SavedMoments.of(moments) if moments else None,
            exact=accumulator.exact,
            matrix_eps=history.matrix_eps,
            rounded_rows=history.rounded_rows,
            weights_count_rows=history.weights_count_rows,
            decay=accumulator.decay,
            sketch=accumulator.sketch,
            rounding=signature.rounding if signature else 0.0,
            parts=signature.parts if signature else 1,
            largest=tuple(np.ravel(largest).tolist()) if np.ndim(largest) else None,
        )

    def _loaded(self, like: Array) -> Accumulator:
        signature, eps = None, self.matrix_eps
        if self.signature is not None:
            items = dict(zip(SIGNATURE_ITEMS, self.signature, strict=True))
            signature = Signature(
                engine=engine_of(like), rounding=self.rounding, parts=self.parts, **items
            )
        # Version 1 has no `matrix_eps`, and saved an empty batch's moments without a covariance.
        moments = (
            self.moments.restored(self.sketch) if self.moments and self.moments.n_rows else None
        )
        if moments and not eps:
            eps = float(np.finfo(moments.covariance.dtype).eps)
        gathered = Gathered(
            signature, moments, History(eps, self.rounded_rows, self.weights_count_rows)
        )
        total = Accumulator(
            feature_axis=self.feature_axis,
            feature_names=self.feature_names,
            batch_dims=self.batch_dims,
            exact=self.exact,
            decay=self.decay,
            sketch=self.sketch,
        )
        largest = None
        if moments and self.largest:
            largest = np.reshape(self.largest, moments.variance.shape)
        total._advance(lambda stream: stream.merged(gathered)._replace(largest=largest))
        return total


@loadable
def _resume(saved: _SavedAccumulator, like: Array) -> Accumulator:
    return saved._loaded(like)
