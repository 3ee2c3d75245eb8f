"""What every source of rows offers: an array, a file, a stream, a cluster."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import TypeAlias, TypeVar

from anypca._backend import Array, DType, HostArray
from anypca._linalg import Engine
from anypca._rows.block import Block, Preparation
from anypca._rows.moments import Moments
from anypca._rows.passes import PassLog
from anypca._rows.signature import Signature

T = TypeVar("T")
Sums: TypeAlias = tuple[Array, ...]
Step: TypeAlias = Callable[[Block], Sums]
Combine: TypeAlias = Callable[[Engine, Sums, Sums], Sums]


def add(engine: Engine, total: Sums, terms: Sums) -> Sums:
    """Add `terms` into `total`."""
    result = []
    for whole, term in zip(total, terms, strict=True):
        whole += term
        result.append(whole)
    return tuple(result)


def fold(engine: Engine, results: Iterable[Sums], combine: Combine) -> Sums:
    """Combine results in the widest float, and in order, so that every run gives the same bits."""
    remaining = iter(results)
    total = tuple([engine.cast(array, engine.wide) for array in next(remaining)])
    for result in remaining:
        total = combine(engine, total, result)
    return total


class Source(ABC):
    """Rows of real numbers, with optional weights. A source does not change once it is made."""

    parts = 1  # as in `Signature`. `n_features` counts real columns, and `dimension` features
    matrix_eps = 0.0  # the ε of the moments, where those are all that is known of the rows
    column_length: int | None = None  # rows in a column, where whole columns can be read
    read_cost = 1.0  # of a pass, relative to one over a float32 array of this shape in memory
    product_cost = 1.0  # of a product with a thin matrix, on the same scale
    gram_cost = 1.0  # of the covariance matrix, on the same scale
    has_long_sums = False  # whether a thin product in float32 may add many terms one by one

    def __init__(self, signature: Signature, passes: PassLog | None = None) -> None:
        self.signature, self.passes = signature, passes or PassLog()
        self.engine = engine = signature.engine
        self.dtype = engine.xp.float32 if signature.single else engine.wide  # of the model
        self.batch_shape, self.n_features = signature.shape[:-1], signature.shape[-1]
        self.feature_axis, self.feature_names = signature.feature_axis, signature.names
        self.n_rows, self.parts = signature.n_rows, signature.parts
        self.dimension = signature.dimension

    @property
    def has_rows(self) -> bool:
        """Whether they can be read again. Otherwise only their moments are known."""
        return not self.matrix_eps

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the rows that have weight."""
        return (*self.batch_shape, self.n_rows, self.dimension)

    @property
    def narrowest_dtype(self) -> DType:
        """In which the rows can be read for their moments: `dtype`, or else half precision."""
        return self.dtype

    def sparing_zeros(self, shift: HostArray) -> HostArray:
        """The part of a `shift` that has to come off before a product, and not after it."""
        return shift

    def for_many_passes(self, preparation: Preparation) -> "Source":
        """The same rows, in the form that is cheapest to read so again and again."""
        return self

    def fold_blocks(self, step: Callable[[T], Sums], blocks: Sequence[T], combine: Combine) -> Sums:
        """One pass. A worker combines a few neighbouring blocks while they are in its cache."""
        engine = self.engine
        if len(blocks) == 1 and not self.passes.progress:
            self.passes.count += 1
            return tuple([engine.cast(array, engine.wide) for array in step(blocks[0])])

        def run(group: Sequence[T]) -> Sums:
            return reduce(partial(combine, engine), map(step, group))

        groups = engine.workers.group(blocks)
        return fold(
            engine, self.passes.watch(engine.workers.map(run, groups), len(groups)), combine
        )

    @abstractmethod
    def moments(self, dtype: DType, *, cross: bool, each_column: bool, slack: float = 1) -> Moments:
        """Measure the rows with products in `dtype`. Raise if a value is not finite.

        `cross` asks for the covariance matrix. `each_column` asks that every variance be
        accurate, however small it is beside the others. With `slack`, a mean of so many times what
        `is_small` may stay in the rows. It is then the moments' `offset`, for the caller to judge.
        """

    @abstractmethod
    def reduce(
        self, step: Step, preparation: Preparation, combine: Combine = add, *, square: bool = False
    ) -> Sums:
        """One pass: `step` on each block of rows, and `combine` on the results.

        `square` says that `step` returns a d × d matrix, which long blocks have to repay.
        """
