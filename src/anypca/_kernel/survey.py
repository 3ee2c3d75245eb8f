"""One look at the data, which settles γ and shows how the kernel can be computed accurately."""

from typing import NamedTuple

import numpy as np

from anypca._accuracy.contract import Contract
from anypca._backend import DType, HostArray, Row, Rows
from anypca._kernel.checks import check_function
from anypca._kernel.features import Similarity, distances_from_mean, similarity
from anypca._kernel.kernel import Kernel
from anypca._kernel.mapped import MappedRows
from anypca._linalg import Engine
from anypca._linalg.transfer import to_host
from anypca._sources.block import Preparation
from anypca._sources.local import LocalRows
from anypca._sources.measure import measure


class Survey(NamedTuple):
    engine: Engine
    kernel: Kernel  # with its γ
    centres: Rows  # the rows that the model keeps
    mean: Row  # of all rows
    exponents: HostArray  # of a distance kernel, between each centre and the centres' mean

    def similarity(self, dtype: DType) -> Similarity:
        """The kernel against the centres, in `dtype` or wider."""
        return similarity(self.kernel, self.engine, self.centres, dtype, self.exponents.max())


def survey(source: LocalRows, kernel: Kernel, centres: Rows) -> Survey:
    """On ordinary data it waits for a device once. It raises if a value is not finite."""
    engine, xp = source.engine, source.engine.xp
    shift = xp.mean(centres, axis=0, keepdims=True)
    moments, _ = measure(source, Preparation(source.dtype, shift), cross=False)
    distances = distances_from_mean(kernel, engine, centres)
    mean, offset, variance, distances = to_host(
        engine, moments.mean, moments.offset, moments.variance, distances
    )
    deviation, limits = variance**0.5, xp.finfo(source.dtype)
    # Squares that vanished or overflowed, NaN, and centres far from the mean take more passes.
    least = max(float(limits.smallest_normal) / float(limits.eps), np.sum(offset**2))
    if not least < np.sum(variance) < np.inf:
        moments = source.moments(engine.wide, cross=False, each_column=False)
        mean, deviation = to_host(engine, moments.mean, moments.deviation)
    if kernel.distance_power is not None:
        _refuse_lost_digits(source, mean, deviation)
    kernel = kernel.scaled_to(mean, deviation)
    check_function(engine, kernel, centres)
    return Survey(engine, kernel, centres, moments.mean, (kernel.gamma or 0.0) * distances)


def _refuse_lost_digits(source: LocalRows, mean: HostArray, deviation: HostArray) -> None:
    """A model keeps its rows as floats, which may be too short for int64 or longdouble values."""
    engine, eps = source.engine, source.engine.eps(source.engine.wide)
    allowed = Contract.of(eps).deviation * np.max(deviation)
    if source.signature.single or eps * np.max(abs(mean)) <= allowed:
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
