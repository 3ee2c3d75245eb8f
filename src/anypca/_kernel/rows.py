"""The rows as the kernel sees them: standardised if that was asked for, and with their γ."""

from dataclasses import dataclass

import numpy as np

from anypca._backend import DType, HostArray, Row, Rows
from anypca._kernel.features import FeatureMap, similarity
from anypca._kernel.kernel import Kernel
from anypca._kernel.matrix import WIDE_BYTES, asymmetry, refuse_asymmetry
from anypca._linalg import Engine
from anypca._linalg.memory import require_memory
from anypca._linalg.transfer import to_device
from anypca._linalg.workers import spans
from anypca._models.standardisation import Standardisation
from anypca._rows.block import Block, Preparation
from anypca._rows.copies import all_rows, sample_rows
from anypca._rows.local import LocalRows
from anypca._rows.measure import measure
from anypca._rows.moments import Moments
from anypca._rows.scaling import Convention, Scaling
from anypca._rows.source import Combine, Source, Step, Sums, add, fold
from anypca._solve.contract import Contract

# Kept rows exist as they are, as differences from their mean, and twice on the way to a product.
ROW_COPIES = 4
_SHORTEST_STRIP = 2048  # rows, which repay adding their m × m result to the total
_TRIAL_ROWS = 256  # enough to show a mistake in a function, and quick even for a slow one


@dataclass(frozen=True)
class KernelRows:
    source: LocalRows
    kernel: Kernel  # with its γ
    # In the model's dtype, so that new rows get the very same z-scores.
    standardisation: Standardisation
    mean: HostArray  # after that
    is_constant: bool  # whether all rows are the same

    @classmethod
    def of(cls, source: LocalRows, kernel: Kernel, standardize: bool) -> "KernelRows":
        """It reads the rows once, and raises if a value is not finite."""
        engine = source.engine
        dtype = engine.wide if standardize else source.dtype
        moments = source.moments(dtype, cross=False, each_column=standardize)
        mean, deviation, standardisation = moments.mean, moments.deviation, Standardisation()
        if standardize:
            scale = _scale(source, moments)
            standardisation = Standardisation(*to_device(engine, mean, scale, dtype=source.dtype))
            mean, deviation = 0 * mean, deviation / scale
        elif kernel.distance_power is not None:
            _refuse_lost_digits(source, moments)
        kernel = kernel.scaled_to(mean, deviation)
        return cls(source, kernel, standardisation, mean, not deviation.any())

    @property
    def engine(self) -> Engine:
        return self.source.engine

    @property
    def _preparation(self) -> Preparation:
        return Preparation(self.source.dtype, self.standardisation.mean, self.standardisation.scale)

    def all(self) -> Rows:
        return dense_copy(self.source, self._preparation)

    def sample(self, count: int, rng: np.random.Generator) -> Rows:
        return sample_rows(self.source, count, rng, self._preparation)

    def feature_moments(self, feature_map: FeatureMap, near_mean: Row) -> Moments:
        """In one pass, with their covariance. `near_mean` may be their mean over a sample."""
        features = _Features(self.source, self._preparation, feature_map, near_mean)
        return features.moments(near_mean.dtype, cross=True, each_column=False)

    def check_function(self, rows: Rows) -> None:
        """Try a user's kernel on a few of these rows."""
        if callable(self.kernel.function):
            first = rows[: min(_TRIAL_ROWS, rows.shape[0]), :]
            among = similarity(self.kernel, self.engine, first, rows.dtype)(first)
            refuse_asymmetry(asymmetry(self.engine, among, rows.dtype))


def dense_copy(source: LocalRows, preparation: Preparation | None = None) -> Rows:
    """Of all rows, if there is room for it."""
    n, d = source.n_rows, source.n_features
    require_memory(
        source.engine,
        ROW_COPIES * WIDE_BYTES * n * d,
        f"An exact kernel PCA, which keeps its {n:,} × {d:,} rows as a dense array,",
        'Pass landmarks=1000, or kernel="precomputed".',
    )
    return all_rows(source, preparation)


def strip_length(engine: Engine, n_features: int) -> int:
    """For how many rows a worker holds the features at a time."""
    return max(engine.block_size // n_features, _SHORTEST_STRIP)


class _Features(Source):
    """Those of a source's rows, after a `preparation`. They are computed as they are read."""

    def __init__(
        self, source: Source, preparation: Preparation, feature_map: FeatureMap, near_mean: Row
    ) -> None:
        signature = source.signature._replace(shape=near_mean.shape[-1:], names=None)
        super().__init__(signature, source.passes)
        self._source, self._preparation = source, preparation
        self._feature_map, self._near_mean = feature_map, near_mean

    def moments(self, dtype: DType, *, cross: bool, each_column: bool, slack: float = 1) -> Moments:
        """Always one pass, as features are dear. The caller checks the range of the result."""
        preparation = Preparation(dtype, self._near_mean)
        return measure(self, preparation, cross=cross, each_column=each_column)[0]

    def reduce(
        self, step: Step, preparation: Preparation, combine: Combine = add, *, square: bool = False
    ) -> Sums:
        engine, length = self.engine, strip_length(self.engine, self.n_features)

        def of_strip(rows: Rows) -> Sums:
            return step(Block(engine, self._feature_map(rows) - preparation.shift))

        def of_dense(rows: Rows) -> Sums:
            strips = [rows[span, :] for span in spans(rows.shape[0], length)]
            return fold(engine, engine.workers.map(of_strip, strips), combine)

        def of_block(block: Block) -> Sums:
            return fold(engine, (of_dense(part.values) for part in block.dense()), combine)

        return self._source.reduce(of_block, self._preparation, combine)


def _scale(source: LocalRows, moments: Moments) -> HostArray:
    """What `fit` would divide each column by."""
    scale = Scaling.of(moments, Convention(standardize=True)).scale
    limits = source.engine.xp.finfo(source.dtype)
    if not float(limits.smallest_normal) <= scale.min() <= scale.max() <= float(limits.max):
        raise ValueError("A column's deviation lies outside the range of its dtype. Rescale it.")
    return scale


def _refuse_lost_digits(source: LocalRows, moments: Moments) -> None:
    """A model keeps its rows as floats, which may be too short for int64 or longdouble values."""
    engine, eps = source.engine, source.engine.eps(source.engine.wide)
    allowed = Contract.of(eps).deviation * moments.deviation.max()
    if source.signature.single or eps * abs(moments.mean).max() <= allowed:
        return
    (shift,) = to_device(engine, moments.shift)
    floats = _Features(source, Preparation(engine.wide), lambda rows: rows, shift)
    rounded = floats.moments(engine.wide, cross=False, each_column=False)
    if abs(rounded.deviation - moments.deviation).max() > allowed:
        raise ValueError(
            "The values have more digits than a float holds, and differ only in the last ones. "
            "Subtract one row from all, which changes no distance."
        )
