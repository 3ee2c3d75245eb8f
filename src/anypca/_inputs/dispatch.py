"""Any container becomes rows and labels by its adapter, and results go back into it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, TypeAlias

import numpy as np

from anypca._backend import Array, is_array, is_dask, is_sparse, library_of
from anypca._inputs.containers import anndata, arrays, dask_frames, frames, xarray
from anypca._inputs.containers.arrays import is_plain
from anypca._inputs.containers.base import Unpacked, Wanted, in_order_of
from anypca._inputs.layout import Layout
from anypca._inputs.names import Dimension, Grid, Names, checked_names, some
from anypca._inputs.views import unflattened

# An axis, the name of a DataArray's dimension, or several of those.
FeatureAxis: TypeAlias = int | str | tuple[int | str, ...] | None
# From the `values` of a container to a result for each of its rows.
Compute: TypeAlias = Callable[[Array], Array]


class Adapter(Protocol):
    """A module for one kind of labelled container."""

    def accepts(self, x: Any) -> bool: ...
    def read(self, x: Any, wanted: Wanted) -> Unpacked: ...
    def feature_labels(self, x: Any) -> tuple[Any, ...]: ...


class Named(Protocol):
    """A model with names for the columns on both of its sides."""

    @property
    def feature_names(self) -> Names: ...
    @property
    def component_names(self) -> tuple[str, ...]: ...
    @property
    def feature_axis(self) -> int: ...


_ADAPTERS: tuple[Adapter, ...] = (frames, xarray, anndata, dask_frames)


def _adapter_for(x: Any) -> Adapter | None:
    return None if is_array(x) else next((each for each in _ADAPTERS if each.accepts(x)), None)


def is_labelled(x: Any) -> bool:
    return isinstance(x, Unpacked) or _adapter_for(x) is not None


def is_frame(x: Any) -> bool:
    return _adapter_for(x) is frames


def unpack(
    x: Any,
    names: Names = None,
    feature_axis: Any = None,
    batch_dims: int = 0,
    feature_names: Any = None,
) -> Unpacked:
    """The rows and the labels of `x`. What has been unpacked already stays as it is.

    `names` are those of an earlier fit or batch, and pick and order labelled features. The other
    arguments are the user's, as `anypca.fit` describes them.
    """
    if isinstance(x, Unpacked):
        return x
    adapter = _adapter_for(x)
    if adapter and adapter is not xarray and feature_names is not None:
        chosen = checked_names(feature_names)
        names = chosen if set(chosen) <= set(adapter.feature_labels(x)) else names
    opened = (adapter.read if adapter else arrays.read)(x, Wanted(names, feature_axis, batch_dims))
    return opened if feature_names is None else _named(opened, feature_names, batch_dims)


def unpack_batch(
    x: Any, names: Names, feature_axis: Any = None, batch_dims: int = 0, feature_names: Any = None
) -> Unpacked:
    """`unpack` for a batch of a stream, whose earlier batches had the features `names`."""
    opened = unpack(x, names, feature_axis, batch_dims, None if names else feature_names)
    if names and feature_names is None and (new := _numeric_besides(x, names)):
        raise ValueError(
            f"A batch has the features {some(new)}, which the earlier ones lacked. Give all "
            "batches the same ones: for get_dummies, fix the categories first. Or choose those to "
            "fit, by dropping the others or with feature_names."
        )
    return opened


def _numeric_besides(x: Any, names: Names) -> list[Any]:
    """The labels of the features that `x` has, and that reading it by `names` leaves out."""
    if (adapter := _adapter_for(x)) is None:
        return []
    if adapter is xarray and isinstance(names, Grid):
        return xarray.coordinates_besides(x, names)
    known = set(map(str, names))
    others = [label for label in adapter.feature_labels(x) if str(label) not in known]
    if adapter is frames:
        others = list(frames.without_index(x, tuple(others)))
    return [label for label in others if _is_numeric(x, label)]


def _is_numeric(x: Any, label: Any) -> bool:
    try:
        return unpack(x, (label,)).values.shape[-1] == 1
    except TypeError:
        return False


def _named(opened: Unpacked, feature_names: Any, batch_dims: int) -> Unpacked:
    shape = tuple(opened.values.shape)
    width = Layout.of(shape, opened.feature_axis, batch_dims).split(shape)[2]
    names = checked_names(feature_names, width)
    if opened.names is None:
        return replace(opened, names=names)
    if opened.names != names:
        raise ValueError(
            "feature_names labels the columns of a matrix, or chooses among those of a frame, but "
            "the features of x have others. Rename them in x."
        )
    return opened


def _for_model(model: Named, x: Any, names: Names) -> Unpacked:
    """A DataArray's features are moved last, so a model that has them elsewhere takes it bare."""
    if not xarray.accepts(x):
        refuse_table_for_batch(model, x)
        return unpack(x, names)
    if model.feature_axis != -1:
        return unpack(xarray.bare(x, names, model.feature_axis))
    return unpack(x, names, None if names else -1)


def refuse_table_for_batch(model: Named, x: Any) -> None:
    """With as many rows as the batch has members, it would pass for a vector for each of them."""
    if getattr(model, "batch_shape", ()) and _adapter_for(x) not in (None, xarray):
        raise ValueError(
            "The model is a batch of PCAs, and a table does not say which of them a row belongs "
            "to. Give a frame to one member at a time, as model[i]."
        )


def values_of(x: Any, names: Names = None) -> Array:
    """The rows of `x`, for a model that has these `names`."""
    if names is None and xarray.accepts(x):
        return xarray.bare(x, None, -1)
    return unpack(x, names).values


def row_labels(x: Any, names: Names = None) -> Any:
    """The pandas index of the rows, or None."""
    if is_plain(x):
        return None
    if isinstance(x, Unpacked) or (xarray.accepts(x) and (names or x.ndim == 2)):
        return unpack(x, names).row_labels
    return anndata.row_labels(x) if anndata.accepts(x) else frames.row_labels(x)


def aligned(other: Any, x: Any, name: str, names: Names = None) -> Any:
    """`other`, which has a value for each row of `x`, in their order if both are labelled."""
    if other is None:
        return None
    if isinstance(x, Unpacked) or xarray.accepts(x) or dask_frames.accepts(x):
        return unpack(x, names, -1).aligned(other, name)
    return in_order_of(row_labels(x), other, name)


def from_rows(model: Named, compute: Compute, x: Any, names: Sequence[Any] | None = None) -> Any:
    """`compute` of the rows, in their container. Its columns are `names`, or the components."""
    if is_plain(x) and not isinstance(model.feature_names, Grid):
        return compute(x)
    opened = _for_model(model, x, model.feature_names)
    return opened.with_components(compute(opened.values), names or model.component_names)


def like_rows(model: Named, compute: Compute, x: Any) -> Any:
    """`from_rows` for a result that has the model's features."""
    if is_plain(x) and not isinstance(model.feature_names, Grid):
        return compute(x)
    opened = _for_model(model, x, model.feature_names)
    result = compute(opened.values)
    if type(opened) is Unpacked and tuple(result.shape) == getattr(x, "shape", None):
        return result  # the features of a grid came flat
    return opened.with_features(result, opened.names)


def filled_in(model: Named, mean: Array, compute: Compute, x: Any) -> Any:
    """`like_rows` for a result that only fills gaps. What else `x` holds stays in its place."""
    refuse_table_for_batch(model, x)
    if dask_frames.accepts(x):
        fill = partial(filled_in, model, mean, compute)
        return dask_frames.filled_in(fill, x, model.feature_names, library_of(mean).to_numpy(mean))
    if is_frame(x) and isinstance(table := unpack(x, model.feature_names), frames.Table):
        return table.with_gaps_filled(compute(table.values))
    result = like_rows(model, compute, x)
    return xarray.filled_from(x, result) if xarray.accepts(result) else result


def one_for_each_row(model: Named, compute: Compute, x: Any) -> Any:
    """`from_rows` for a result that has no axis of features."""
    opened = _for_model(model, x, model.feature_names)
    return opened.with_one_value(compute(opened.values))


def from_scores(model: Named, compute: Compute, scores: Any) -> Any:
    """`like_rows`, from scores. Labelled ones are matched by name, and absent ones count as 0."""
    features = model.feature_names
    if is_plain(scores) and not isinstance(features, Grid):
        return compute(scores)
    everything = model.component_names
    present = _components_among(scores, everything)
    if xarray.accepts(scores) and model.feature_axis == -1:
        opened = xarray.read_scores(scores, present, features)
    else:
        opened = _for_model(model, scores, present)
    return opened.with_features(compute(_spread(opened.values, present, everything)), features)


def score_values(scores: Any, names: tuple[str, ...]) -> Array:
    """The values of a labelled matrix of scores, with a column for each of `names`."""
    present = _components_among(scores, names)
    return _spread(unpack(scores, present).values, present, names)


def _components_among(scores: Any, names: tuple[str, ...]) -> tuple[str, ...] | None:
    """Those of `names` that label the scores. None if their positions have to tell."""
    labels = adapter.feature_labels(scores) if (adapter := _adapter_for(scores)) else ()
    present = tuple(filter(set(labels).__contains__, names))
    if len(present) == len(names):
        return present
    stem = names[0].rstrip("0123456789")
    if any(labels == tuple(f"{stem}{i + first}" for i in range(len(names))) for first in (0, 1)):
        return None  # all of them in order, counted from the other one of 0 and 1
    pattern = re.compile(rf"{stem}\d+")
    if strangers := [x for x in labels if pattern.fullmatch(str(x)) and x not in present]:
        raise ValueError(
            f"The scores have {some(strangers)}, but the model's components end at {names[-1]}."
        )
    if present and (others := _numeric_besides(scores, present)):
        absent = [name for name in names if name not in present]
        raise ValueError(
            f"The scores lack {some(absent)}, which would count as 0, but have {some(others)}, "
            "which may be those under other names. Rename or drop them."
        )
    return present or None


def _spread(scores: Array, present: tuple[str, ...] | None, names: tuple[str, ...]) -> Array:
    """With a column of zeros for each of `names` that is not `present`."""
    if present is None or present == names:
        return scores
    xp = np if is_dask(scores) else library_of(scores).xp
    scores = scores.toarray() if is_sparse(scores) else scores[...]
    zeros = xp.zeros_like(scores[..., 0])
    columns = {name: scores[..., i] for i, name in enumerate(present)}
    return xp.stack([columns.get(name, zeros) for name in names], axis=-1)


def as_maps(model: Named, vectors: Array) -> Any:
    """A row of `vectors` for each component as a DataArray, or None unless the fit had one."""
    grid, names = model.feature_names, model.component_names
    if not (isinstance(grid, Grid) and grid.is_named):
        return None
    batch = grid.batch[len(grid.batch) - (vectors.ndim - 2) :]
    dimensions = [*batch, Dimension(xarray.COMPONENT, len(names), names), *grid.dimensions]
    return xarray.data_array(unflattened(vectors, grid.shape), [], dimensions)
