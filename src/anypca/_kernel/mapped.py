"""The features of a source's rows, as a source. They are computed as they are read."""

from anypca._backend import DType, Row, Rows
from anypca._kernel.features import FeatureMap
from anypca._linalg.workers import spans
from anypca._rows.block import Block, Preparation
from anypca._rows.measure import measure
from anypca._rows.moments import Moments
from anypca._rows.source import Combine, Source, Step, Sums, add, fold

_SHORTEST_STRIP = 2048  # rows, which repay adding their m × m result to the total


def strip_length(source: Source, n_features: int) -> int:
    """For how many rows a worker holds the features at a time."""
    return max(source.engine.block_size // n_features, _SHORTEST_STRIP)


class MappedRows(Source):
    """`near_mean` is a row of features near their mean, such as the mean over a sample."""

    def __init__(self, source: Source, feature_map: FeatureMap, near_mean: Row) -> None:
        signature = source.signature._replace(shape=near_mean.shape[-1:], names=None)
        super().__init__(signature, source.passes)
        self._source, self._feature_map, self._near_mean = source, feature_map, near_mean

    def moments(self, dtype: DType, *, cross: bool, each_column: bool, slack: float = 1) -> Moments:
        """Always one pass, as features are dear. The caller checks the range of the result."""
        preparation = Preparation(dtype, self._near_mean)
        return measure(self, preparation, cross=cross, each_column=each_column)[0]

    def reduce(
        self, step: Step, preparation: Preparation, combine: Combine = add, *, square: bool = False
    ) -> Sums:
        engine, length = self.engine, strip_length(self, self.n_features)

        def of_strip(rows: Rows) -> Sums:
            return step(Block(engine, self._feature_map(rows) - preparation.shift))

        def of_dense(rows: Rows) -> Sums:
            strips = [rows[span, :] for span in spans(rows.shape[0], length)]
            return fold(engine, engine.workers.map(of_strip, strips), combine)

        def of_block(block: Block) -> Sums:
            return fold(engine, (of_dense(part.values) for part in block.dense()), combine)

        return self._source.reduce(of_block, Preparation(self._source.dtype), combine)
