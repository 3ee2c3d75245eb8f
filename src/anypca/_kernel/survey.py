"""One look at the data, which settles γ and shows how the kernel can be computed accurately."""

from typing import NamedTuple

import numpy as np

from anypca._backend import DType, HostArray, Row, Rows
from anypca._kernel.checks import check_function
from anypca._kernel.features import Similarity, distances_of, mean_row, similarity
from anypca._kernel.kernel import Kernel
from anypca._kernel.mapped import MappedRows
from anypca._linalg import Engine
from anypca._linalg.transfer import to_host
from anypca._rows.block import Block, Preparation
from anypca._rows.local import LocalRows
from anypca._rows.source import Sums
from anypca._solve.contract import Contract


class Survey(NamedTuple):
    engine: Engine
    kernel: Kernel  # with its γ
    centres: Rows  # the rows that the model keeps
    mean: Row  # of all rows
    exponents: HostArray  # of a distance kernel, between each centre and the centres' mean
    is_constant: bool  # whether all rows are the same

    def similarity(self, dtype: DType) -> Similarity:
        """The kernel against the centres, in `dtype` or wider."""
        return similarity(self.kernel, self.engine, self.centres, dtype, self.exponents.max())


def survey(source: LocalRows, kernel: Kernel, centres: Rows, are_all: bool = False) -> Survey:
    """On ordinary data it waits for a device once. It raises if a value is not finite.

    `are_all` says that the centres are all rows of the source, which then need not be read again.
    """
    engine, xp, n = source.engine, source.engine.xp, source.n_rows
    shift = engine.cast(mean_row(engine, centres), source.dtype)
    gaps = centres - shift
    if are_all:
        sums, squares = _sums(Block(engine, gaps))
    else:
        sums, squares = source.reduce(_sums, Preparation(source.dtype, shift))
    centroid = engine.cast(shift, engine.wide) + sums / n
    mean, offset, squares, distances = to_host(
        engine, centroid, sums / n, squares / n, distances_of(kernel, engine, gaps)
    )
    variance, limits = np.maximum(squares - offset**2, 0), xp.finfo(source.dtype)
    deviation = variance**0.5
    # Squares that vanished or overflowed, NaN, and centres far from the mean take more passes.
    least = max(float(limits.smallest_normal) / float(limits.eps), (offset**2).sum())
    if not least < variance.sum() < np.inf:
        moments = source.moments(engine.wide, cross=False, each_column=False)
        gaps, centroid = engine.cast(centres, engine.wide) - mean_row(engine, centres), moments.mean
        mean, deviation, distances = to_host(
            engine, centroid, moments.deviation, distances_of(kernel, engine, gaps)
        )
    if kernel.distance_power is not None:
        _refuse_lost_digits(source, mean, deviation)
    kernel = kernel.scaled_to(mean, deviation)
    check_function(engine, kernel, centres)
    exponents = (kernel.gamma or 0.0) * distances
    return Survey(engine, kernel, centres, centroid, exponents, not deviation.any())


def _sums(block: Block) -> Sums:
    return block.sums(), block.squares()


def _refuse_lost_digits(source: LocalRows, mean: HostArray, deviation: HostArray) -> None:
    """A model keeps its rows as floats, which may be too short for int64 or longdouble values."""
    engine, eps = source.engine, source.engine.eps(source.engine.wide)
    allowed = Contract.of(eps).deviation * deviation.max()
    if source.signature.single or eps * abs(mean).max() <= allowed:
        return
    exact = source.moments(engine.wide, cross=False, each_column=False)
    rounded = MappedRows(source, lambda rows: rows, exact.shift).moments(
        engine.wide, cross=False, each_column=False
    )
    if engine.xp.max(abs(rounded.deviation - exact.deviation)) > allowed:
        raise ValueError(
            "The values have more digits than a float holds, and differ only in the last ones. "
            "Subtract one row from all, which changes no distance."
        )
