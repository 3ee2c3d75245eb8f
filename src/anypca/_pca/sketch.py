"""Moments with a few directions in place of the covariance matrix C, and a bound on what is lost.

The directions are the rows of B, with BᵀB ≈ C. New rows are stacked under them, and the stack is
cut back to its leading singular directions (Ross, Lim, Lin and Yang, 2008). A cut takes a positive
semidefinite matrix off BᵀB, whose norm is the largest variance that it drops. So C − BᵀB is such a
matrix too, and its norm is at most the sum of those variances.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from anypca._backend import HostArray, Rows
from anypca._inputs.layout import Layout
from anypca._linalg import HOST, Engine
from anypca._linalg.threads import serial
from anypca._linalg.transfer import to_device, to_host
from anypca._models.model import PCAModel
from anypca._pca.finish import finish
from anypca._pca.fit_source import fit_source
from anypca._pca.options import Options
from anypca._rows.block import Block, Preparation
from anypca._rows.dense import DenseRows
from anypca._rows.known import KnownMoments
from anypca._rows.local import LocalRows
from anypca._rows.moments import Moments, gap_between, merge
from anypca._rows.operator import Operator
from anypca._rows.source import Sums
from anypca._solve.choice import Choice
from anypca._solve.contract import Contract, count_for_share
from anypca._solve.ladder import Solution

# A row costs least if about twice as many as there are directions come between two cuts. With very
# few, the steps around the products would take longer, and the bound would be loose.
_ROWS_PER_DIRECTION, _FEWEST_ROWS = 2, 64


@dataclass(frozen=True, eq=False)
class Sketch(Moments):
    """Its means and variances are exact, and its `covariance` is None."""

    size: int  # the most directions that it keeps
    directions: Rows  # B, on the engine and in the units of the data
    error: HostArray  # the root of the bound on ‖C − BᵀB‖, which itself might not fit a float

    def moved(self, engine: Engine) -> "Sketch":
        directions = engine.convert(self.directions, engine.wide)
        error = HOST.convert(self.error, HOST.wide)
        return Sketch(
            **vars(super().moved(engine)), size=self.size, directions=directions, error=error
        )

    def reordered(self, engine: Engine, order: Sequence[int]) -> "Sketch":
        directions = engine.xp.take(self.directions, engine.indices(np.array(order)), axis=-1)
        return replace(super().reordered(engine, order), directions=directions)


def rows_between_cuts(size: int, n_features: int) -> int:
    return max(_ROWS_PER_DIRECTION * min(size, n_features), _FEWEST_ROWS)


def merge_sketches(engine: Engine, a: Sketch, b: Sketch) -> Sketch:
    stack = _Stack(engine, a.size, merge(engine, a, b))
    stack.add_sketch(a)
    stack.add_gap(a, b)
    stack.add_sketch(b)
    return stack.finished()


def sketch_with(earlier: Moments | None, source: LocalRows, size: int) -> Sketch:
    """The `earlier` sketch, if there is one, and the rows of `source`."""
    engine = source.engine
    own = source.moments(engine.wide, cross=False, each_column=True)
    stack = _Stack(engine, size, merge(engine, earlier, own) if earlier else own)
    if isinstance(earlier, Sketch):
        stack.add_sketch(earlier)
        stack.add_gap(earlier, own)
    stack.add_rows(source, own)
    return stack.finished()


class _Stack:
    """A sketch in the making, of rows that have the `moments`. It changes none of its parts.

    Its rows are in units of the largest deviation, so that their squares stay in range.
    """

    def __init__(self, engine: Engine, size: int, moments: Moments) -> None:
        self._engine, self._size, self._moments = engine, size, moments
        largest = moments.deviation.max(axis=-1, keepdims=True)
        self._unit, self._lost = np.where(largest > 0, largest, 1.0), np.zeros(largest.shape)
        self._parts: list[Rows] = []

    def _root_share(self, part: Moments) -> HostArray:
        total = self._moments.weights.total
        return np.sqrt(part.weights.total / np.where(total > 0, total, 1.0))

    def add_sketch(self, part: Sketch) -> None:
        factor = self._root_share(part) / self._unit
        self._parts.append(part.directions * to_device(self._engine, factor)[0])
        self._lost += (part.error * factor) ** 2

    def add_gap(self, a: Moments, b: Moments) -> None:
        """The variance between the means of two parts, each of which is centred on its own."""
        row = gap_between(a, b) * self._root_share(a) * self._root_share(b) / self._unit
        self._parts += to_device(self._engine, row)

    def add_rows(self, source: LocalRows, own: Moments) -> None:
        """The rows of `source`, which have the moments `own`, in order and a few at a time."""
        engine, n = self._engine, source.column_length or source.n_rows
        length = math.ceil(n / max(round(n / rows_between_cuts(self._size, source.n_features)), 1))
        shift = source.sparing_zeros(own.rounded_mean(engine, engine.wide))
        factor = self._root_share(own) / self._unit / own.n_rows**0.5
        rows = shift, (own.shift - shift) + own.offset, factor
        shift, offset, factor = to_device(engine, *rows)
        is_alone, taken = engine.workers.count() <= 1, 0

        def step(block: Block) -> Sums:
            nonlocal taken
            for part in block.dense(length):
                values = part.less(offset)
                values *= factor
                count = values.shape[-2]
                cuts = range(length - taken % length, count, length)
                for start, stop in pairwise([0, *cuts, count]):
                    if taken and not taken % length:
                        with serial(is_alone):
                            self._cut()
                    self._parts.append(values[..., start:stop, :])
                    taken += stop - start
            return ()

        # Workers share each cut, and not the blocks, as the result would depend on their number.
        with serial():
            source.reduce(step, Preparation(engine.wide, shift, None, source.mean_weight))

    def _cut(self) -> None:
        """Orthonormal combinations of the rows never add variance, however they are rounded.

        So unlike the components of a fit, these need no judging, and no dividing by their lengths.
        """
        engine = self._engine
        self._parts = [rows := engine.xp.concat(self._parts, axis=-2)]
        if rows.shape[-2] > (kept := min(self._size, rows.shape[-1])):
            values, vectors = engine.decompose.eigh(engine.products.gram(rows.mT))
            self._parts = [engine.products.matmul(vectors[..., :kept, :], rows)]
            (values,) = to_host(engine, values)
            # On a device without float64, the rounding of many cuts adds up to more than a fit's.
            rounding = engine.eps(engine.wide) * values[..., :1, :]
            self._lost += abs(values[..., kept : kept + 1, :]) + rounding

    def finished(self) -> Sketch:
        self._cut()
        (directions,), error = self._parts, np.sqrt(self._lost) * self._unit
        directions *= to_device(self._engine, self._unit)[0]
        return Sketch(**vars(self._moments), size=self._size, directions=directions, error=error)


def fit_sketch(source: KnownMoments, sketch: Sketch, options: Options) -> PCAModel:
    """The PCA of BᵀB, with the means and the total variance of the rows themselves."""
    engine, count = source.engine, _count(source, sketch, options)
    contract = Contract.of(engine.eps(source.dtype), options.tol, source.matrix_eps)
    with engine.working():
        operator = Operator.of(source, options.convention(source.signature), engine.wide)
        norm, rows = operator.scaling.norm, sketch.directions
        if not options.center:
            mean = operator.convention.mean_left(sketch)
            rows = engine.xp.concat([rows, *to_device(engine, mean)], axis=-2)
        rows = rows * to_device(engine, rows.shape[-2] ** 0.5 / norm)[0]
        plain = Options(count, center=False, correction=0, tol=options.tol, seed=options.seed)
        found = fit_source(DenseRows(rows, Layout(rows.ndim - 2)), plain)
        values, components = to_host(engine, found.explained_variance[..., None], found.components)
        if options.is_share:
            count = _count_for_share(values[:, 0], operator.scaling.trace.item(), options, contract)
            values, components = values[:count], components[:count]

        lost, top, last = (sketch.error / norm) ** 2, values[..., :1, :], values[..., -1:, :]
        allowed = np.minimum(contract.variance_bound(last, top), contract.residual_bound(last, top))
        error, excess = (float(np.where(lost > 0, lost / x, 0.0).max()) for x in (top, allowed))
        reason = (
            f"only {sketch.size} directions were kept: each variance may be too small by "
            f"{error:.2g} of the largest"
        )
        excess += found.diagnostics.error_estimate
        choice = Choice("auto", False, reason)
        model = finish(Solution(operator, values, components, excess, choice), contract, options)
    diagnostics = replace(model.diagnostics, solver="sketch", sketch_error=error)
    return replace(model, diagnostics=diagnostics)


def _count(source: KnownMoments, sketch: Sketch, options: Options) -> int:
    """How many components to find, if a sketch can honour the options."""
    if options.standardize or options.scale is not None:
        raise ValueError(
            "A sketch cannot standardise, as it has chosen its directions in the units of the "
            "data. Divide the features by their scales before each update."
        )
    if options.solver != "auto":
        raise ValueError(
            f"A sketch has neither rows nor a covariance matrix for solver={options.solver!r}."
        )
    count = options.most_components(source.shape)
    if count > sketch.size and options.n_components and not options.is_share:
        raise ValueError(
            f"n_components={count} is more than the {sketch.size} directions of the sketch. Gather "
            f"the rows with a larger one, such as sketch={4 * count}."
        )
    return min(count, sketch.size)


def _count_for_share(values: HostArray, trace: float, options: Options, contract: Contract) -> int:
    count = count_for_share(values, trace, options.share, contract.eps)
    if count > len(values):
        raise ValueError(
            f"The {len(values)} directions of the sketch hold {values.sum() / trace:.2%} of the "
            f"variance, which is less than n_components={options.share}. Gather the rows with a "
            "larger sketch, or ask for less."
        )
    return count
