"""Dask's data frames, which stay lazy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from anypca._backend import Array, HostArray, is_dask, is_instance
from anypca._inputs.containers import frames
from anypca._inputs.containers.base import Unpacked, Wanted
from anypca._inputs.names import Names
from anypca._linalg.long_numbers import LONGEST_EXACT


@dataclass(frozen=True, eq=False, kw_only=True)
class LazyTable(Unpacked):
    frame: Any

    def with_components(self, values: Array, names: Sequence[Any]) -> Any:
        import dask.dataframe

        if not is_dask(values):  # a statistic, which has been computed
            return frames.read(self.frame[[]].compute(), Wanted()).with_components(values, names)
        return dask.dataframe.from_dask_array(values, list(names), self.frame.index)

    def with_features(self, values: Array, names: Names) -> Any:
        if is_dask(values):  # whose blocks are longdouble where `_numbers` gave that
            values = values.map_blocks(np.asarray, values.dtype, dtype=values.dtype)
        return self.with_components(values, names or range(values.shape[-1]))

    def aligned(self, other: Any, name: str) -> Any:
        if not hasattr(getattr(other, "index", None), "name"):
            return other
        return self.frame.assign(**{name: other})[name].to_dask_array()  # which joins on the index


def accepts(x: Any) -> bool:
    return is_instance(x, "dask.dataframe", "DataFrame")


def feature_labels(x: Any) -> tuple[Any, ...]:
    return frames.feature_labels(_sample(x))


def _sample(x: Any) -> Any:
    """A pandas frame with the same columns and dtypes, for which nothing is computed."""
    from dask.dataframe.dispatch import make_meta, meta_nonempty

    return meta_nonempty(make_meta(x))


def read(x: Any, wanted: Wanted) -> Unpacked:
    import dask.array

    sample = frames.read(_sample(x), wanted)
    parts = [part.pipe(_numbers, sample.names, sample.values.dtype) for part in x.to_delayed()]
    shape, dtype = (float("nan"), sample.values.shape[1]), sample.values.dtype
    values = dask.array.concatenate([dask.array.from_delayed(part, shape, dtype) for part in parts])
    return LazyTable(values, sample.names, frame=x)


def filled_in(fill: Callable[[Any], Any], x: Any, names: Names, mean: HostArray) -> Any:
    """`fill` of each part. All parts need the same dtypes, whichever of them have gaps.

    So a nullable column becomes floats, unless a model's `mean` shows that those would round it.
    """
    dtypes = x.dtypes[list(frames.read(_sample(x), Wanted(names)).names or ())]
    widened = {
        name: float
        for (name, dtype), centre in zip(dtypes.items(), mean.flat, strict=False)
        if not (dtype.kind == "f" or (isinstance(dtype, np.dtype) and dtype.kind in "biu"))
        and not (dtype.kind in "iu" and abs(centre) > LONGEST_EXACT)
    }
    x = x.astype(widened)
    return x.map_partitions(_in_own_dtypes, fill, meta=_sample(x)[:0])


def _in_own_dtypes(part: Any, fill: Callable[[Any], Any]) -> Any:
    """A column of integers comes back as floats from a part in which none of them is long."""
    filled = fill(part)
    for i, (dtype, given) in enumerate(zip(part.dtypes, filled.dtypes, strict=True)):
        if dtype.kind in "iu" and given != dtype:
            filled.isetitem(i, filled.iloc[:, i].round().astype(dtype))
    return filled


def _numbers(part: Any, names: Names, dtype: Any) -> Array:
    values = frames.read(part, Wanted(names)).values
    # Only the values show that integers are too long for `dtype`, which was settled without them.
    return values if values.dtype == np.longdouble else values.astype(dtype, copy=False)
