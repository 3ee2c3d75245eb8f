"""The z-scores of a source's rows, as a source. They are computed as they are read."""

from collections.abc import Callable

from anypca._backend import Array, DType, Row, Rows
from anypca._models.mapping import map_dense
from anypca._rows.block import Block, Preparation
from anypca._rows.local import LocalRows
from anypca._rows.preparing import prepared
from anypca._rows.scaling import Convention, Scaling
from anypca._rows.source import Combine, Source, Step, Sums, add, fold


class StandardisedRows(LocalRows):
    """`mean` and `scale` have the model's dtype, so new rows get the very same z-scores."""

    def __init__(self, source: LocalRows, mean: Row, scale: Row) -> None:
        Source.__init__(self, source.signature, source.passes)
        self.labels, self.weights, self.column_length = source.labels, None, source.column_length
        self.read_cost = source.read_cost
        self._source, self.mean, self.scale = source, mean, scale
        self._to_z_scores = Preparation(source.dtype, mean, scale)

    @classmethod
    def of(cls, source: LocalRows) -> "StandardisedRows":
        """With the means and scales that `fit` would use. It reads the rows once."""
        engine, xp = source.engine, source.engine.xp
        moments = source.moments(engine.wide, cross=False, each_column=True)
        rows = moments.mean, Scaling.of(moments, Convention(standardize=True)).scale
        mean, scale = (engine.from_numpy(row, source.dtype) for row in rows)
        if not xp.all((scale >= xp.finfo(source.dtype).smallest_normal) & (scale < xp.inf)):
            raise ValueError(
                "A column's deviation lies outside the range of its dtype. Rescale it."
            )
        return cls(source, mean, scale)

    def guess_shift(self, dtype: DType, slack: float) -> None:
        return None

    def find_non_finite(self) -> str | None:
        return self._source.find_non_finite()

    def reduce(
        self, step: Step, preparation: Preparation, combine: Combine = add, *, square: bool = False
    ) -> Sums:
        def of_block(block: Block) -> Sums:
            results = (step(self._prepared(part.values, preparation)) for part in block.dense())
            return fold(self.engine, results, combine)

        return self._source.reduce(of_block, self._to_z_scores, combine, square=square)

    def map(self, step: Callable[[Block], Array], preparation: Preparation, width: int) -> Array:
        def of_block(block: Block) -> Array:
            return map_dense(lambda rows: step(self._prepared(rows, preparation)), block)

        return self._source.map(of_block, self._to_z_scores, width)

    def read_columns(self, span: slice, preparation: Preparation) -> Block:
        columns = map_dense(lambda rows: rows, self._source.read_columns(span, self._to_z_scores))
        return self._prepared(columns, preparation.columns(span))

    def _prepared(self, z_scores: Rows, preparation: Preparation) -> Block:
        rows = prepared(self.engine, z_scores, preparation, preparation.dtype, None, is_copy=False)
        return Block(self.engine, rows)
