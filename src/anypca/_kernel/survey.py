"""One look at the data, which settles γ and shows how the kernel can be computed accurately."""

from typing import NamedTuple

import numpy as np

from anypca._backend import DType, HostArray, Row, Rows
from anypca._kernel.checks import check_function
from anypca._kernel.features import Similarity, distances_of, mean_row, similarity
from anypca._kernel.kernel import Kernel
from anypca._kernel.mapped import MappedRows
from anypca._linalg import Engine
from anypca._linalg.transfer import to_device, to_host
from anypca._rows.local import LocalRows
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


def survey(source: LocalRows, kernel: Kernel, centres: Rows) -> Survey:
    """It raises if a value is not finite."""
    engine = source.engine
    moments = source.moments(source.dtype, cross=False, each_column=False)
    mean, deviation = moments.mean, moments.deviation
    if kernel.distance_power is not None:
        _refuse_lost_digits(source, mean, deviation)
    kernel = kernel.scaled_to(mean, deviation)
    check_function(engine, kernel, centres)
    exponents = np.zeros(1)
    if kernel.distance_power is not None:
        gaps = engine.cast(centres, engine.wide) - mean_row(engine, centres)
        exponents = (kernel.gamma or 0.0) * to_host(engine, distances_of(kernel, engine, gaps))[0]
    return Survey(
        engine,
        kernel,
        centres,
        engine.from_numpy(mean, engine.wide),
        exponents,
        not deviation.any(),
    )


def _refuse_lost_digits(source: LocalRows, mean: HostArray, deviation: HostArray) -> None:
    """A model keeps its rows as floats, which may be too short for int64 or longdouble values."""
    engine, eps = source.engine, source.engine.eps(source.engine.wide)
    allowed = Contract.of(eps).deviation * deviation.max()
    if source.signature.single or eps * abs(mean).max() <= allowed:
        return
    exact = source.moments(engine.wide, cross=False, each_column=False)
    rounded = MappedRows(source, lambda rows: rows, *to_device(engine, exact.shift)).moments(
        engine.wide, cross=False, each_column=False
    )
    if abs(rounded.deviation - exact.deviation).max() > allowed:
        raise ValueError(
            "The values have more digits than a float holds, and differ only in the last ones. "
            "Subtract one row from all, which changes no distance."
        )
