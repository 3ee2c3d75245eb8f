"""A model of complex data applies its real arithmetic to their `interleaved` rows."""

from typing import Any

from anypca._backend import Array, DType, is_complex, is_sparse
from anypca._backend.library import COMPLEX_SCOPE
from anypca._inputs.layout import Layout
from anypca._linalg.complex import embedded, interleaved, paired, twice
from anypca._models.mapping import RowFunction, RowMapper, map_at_once
from anypca._models.projection import Projection
from anypca._rows.complex import ComplexRows, SharedComplexRows
from anypca._rows.local import LocalRows


def for_interleaved_rows(projection: Projection) -> Projection:
    """Each part counts as having half of a feature's variance."""
    rows: dict[str, Any] = {
        name: twice(row)
        for name in ("scale", "whitening", "colouring")
        if (row := getattr(projection, name)) is not None
    }
    return projection._replace(
        mean=interleaved(projection.mean),
        components=embedded(projection.components),
        variance=twice(projection.variance / 2),
        **rows,
    )


class ComplexMapper(RowMapper):
    """For functions of `interleaved` rows. Results are complex, unless a row has just one."""

    _shared = SharedComplexRows

    def _check_rows(self, function: RowFunction, dtype: DType, shape: tuple[int, ...]) -> None:
        function = function._replace(n_inputs=function.n_inputs // 2)
        super()._check_rows(function, self.library.part_of(dtype), shape)

    def _open(self, x: Array, layout: Layout) -> LocalRows:
        if is_sparse(x):
            raise TypeError(f"A model of complex data takes no sparse rows. {COMPLEX_SCOPE}")
        return ComplexRows(x, layout)

    def _map_lazily(self, function: RowFunction, x: Any) -> Any:
        raise TypeError(f"A model of complex data takes no Dask array. {COMPLEX_SCOPE}")

    def _map_at_once(self, function: RowFunction, x: Array) -> Array:
        engine, layout, x = self._native, self.layout, self.library.gathered(x)
        rows = interleaved(engine.as_complex(layout.flatten(engine.xp, x)))
        rows = engine.xp.broadcast_to(rows, self._shape_for_all(rows))
        result = map_at_once(engine, Layout(layout.batch_dims), function, rows, self._dtype)
        result = engine.cast(result, self._result_dtype(function, x))
        result = result if function.n_outputs == 1 else paired(result)
        return layout.unflatten(engine.xp, result, layout.split(tuple(x.shape))[1])

    def _result_dtype(self, function: RowFunction, x: Any) -> DType:
        keeps = function.keeps_dtype and is_complex(x.dtype)
        return self.library.part_of(x.dtype) if keeps else self._dtype

    def _like_input(self, result: Array, dtype: DType) -> Array:
        return super()._like_input(result, self.library.complex_for(dtype))
