"""xarray's DataArrays. Dimensions are found by name, and coordinates are matched by label."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from anypca._backend import Array, is_instance
from anypca._inputs.arguments import whole_number
from anypca._inputs.containers.arrays import checked_axes, to_array
from anypca._inputs.containers.base import Unpacked, Wanted, in_order_of
from anypca._inputs.containers.frames import pandas_index
from anypca._inputs.names import (
    Dimension,
    Grid,
    Names,
    TitledNames,
    check_unique,
    plain_labels,
    positions_of,
)
from anypca._inputs.views import Converted, flattened, unflattened

COMPONENT = "component"  # the dimension of the scores
_FEATURE = "feature"  # that of features which were fitted without one


@dataclass(frozen=True, eq=False, kw_only=True)
class Field(Unpacked):
    """`values` has the dimensions of `array` in their order, but with the features last."""

    array: Any
    features: tuple[Any, ...]  # the names of their dimensions
    has_scores: bool = False

    @property
    def _rows(self) -> list[Any]:
        return [dim for dim in self.array.dims if dim not in self.features]

    @property
    def row_labels(self) -> Any:
        rows = self._rows
        return self.array.indexes.get(rows[0]) if len(rows) == 1 else None

    def aligned(self, other: Any, name: str) -> Any:
        if not accepts(other):
            return in_order_of(self.row_labels, other, name)
        if strangers := [dim for dim in other.dims if dim not in self._rows]:
            raise ValueError(
                f"{name} has the dimensions {strangers}, but the rows lie along {self._rows}. To "
                "weight features, pass standardize=weights**-0.5."
            )
        for dim in other.dims:
            other = _in_order(other, _dimension(self.array, dim), name)
        sizes = {dim: self.array.sizes[dim] for dim in self._rows}
        return other.variable.set_dims(sizes).data

    def with_components(self, values: Array, names: Sequence[Any]) -> Any:
        return self._holding(values, [Dimension(COMPONENT, len(names), tuple(names))])

    def with_features(self, values: Array, names: Names) -> Any:
        if not self.has_scores:
            shape = tuple(self.array.sizes[dim] for dim in self.features)
            moved = self.array.transpose(*self._rows, *self.features)
            return moved.copy(False, unflattened(values, shape)).transpose(*self.array.dims)
        if not (isinstance(names, Grid) and names.is_named):
            labels = None if names is None else tuple(names)
            return self._holding(values, [Dimension(_FEATURE, values.shape[-1], labels)])
        result = self._holding(unflattened(values, names.shape), names.dimensions)
        if min(names.axes) < -result.ndim:
            return result
        fitted = dict(zip(names.axes, (along.name for along in names.dimensions), strict=True))
        rows = iter(self._rows)
        return result.transpose(
            *(fitted.get(axis) or next(rows) for axis in range(-result.ndim, 0))
        )

    def with_one_value(self, values: Array) -> Any:
        return self._holding(values, [])

    def _holding(self, values: Array, dimensions: Sequence[Dimension]) -> Any:
        variables, features = self.array.coords.variables, set(self.features)
        kept = {name: each for name, each in variables.items() if features.isdisjoint(each.dims)}
        indexes = {name: index for name, index in self.array.xindexes.items() if name in kept}
        return data_array(values, self._rows, dimensions, (kept, indexes))


def data_array(
    values: Array,
    leading: Sequence[Any],
    dimensions: Sequence[Dimension],
    coordinates: tuple[Mapping[Any, Any], Mapping[Any, Any]] = ({}, {}),
) -> Any:
    """Its dimensions have the names `leading`, and are then these.

    `coordinates` are the variables and the indexes of the leading ones. All are passed at once, as
    xarray aligns the whole array anew for each that is assigned later.
    """
    import pandas
    import xarray

    variables, indexes = map(dict, coordinates)
    for name, _, labels in dimensions:
        if labels is None:
            continue
        index = pandas_index(pandas, labels)
        if isinstance(index, pandas.MultiIndex):
            along = xarray.Coordinates.from_pandas_multiindex(index, name)
        else:
            along = xarray.Coordinates({name: index.rename(name)})
        variables.update(along.variables)
        indexes.update(along.xindexes)
    names = [*leading, *(along.name for along in dimensions)]
    result = xarray.DataArray(values, xarray.Coordinates(variables, indexes), names)
    result.name = None  # xarray would name it after the hash of a Dask array's tasks
    return result


def accepts(x: Any) -> bool:
    return is_instance(x, "xarray", "DataArray")


def filled_from(x: Any, filled: Any) -> Any:
    """`x` with the values of `filled` in its gaps, whose features may be fewer or reordered."""
    is_alike = all(index.equals(filled.indexes[name]) for name, index in x.indexes.items())
    return filled if is_alike else x.fillna(filled)


def feature_labels(x: Any) -> tuple[Any, ...]:
    """Those of scores."""
    return _dimension(x, _score_dimension(x)).labels or ()


def coordinates_besides(x: Any, grid: Grid) -> list[Any]:
    """Those that `x` has along the dimensions of `grid`, which lacks them."""
    longer = [along for along in grid.dimensions if x.sizes.get(along.name, 0) > along.length]
    pairs = [(_dimension(x, along.name).ticks, set(map(str, along.ticks))) for along in longer]
    return [label for own, known in pairs for label in own if str(label) not in known]


def _score_dimension(x: Any) -> Any:
    return COMPONENT if COMPONENT in x.dims else x.dims[-1]


def read(x: Any, wanted: Wanted) -> Field:
    names, axis, batch_dims = wanted
    if isinstance(names, Grid) and names.is_named:
        x, features = _on_grid(x, names), tuple(along.name for along in names.dimensions)
    else:
        features = _feature_dimensions(x, names, axis, whole_number(batch_dims, "batch_dims"))
        if names is None:
            names = _grid_of(x, features, batch_dims)
        elif not isinstance(names, Grid):
            x = _in_order(x, Dimension(features[0], len(names), names), "The DataArray")
    values = flattened(_lazy_values(x), tuple(map(x.get_axis_num, features)))
    return Field(values, names, -1, array=x, features=features)


def read_scores(x: Any, components: tuple[str, ...] | None, features: Names) -> Unpacked:
    """For a model that has these `features`. `components` picks and orders the scores."""
    x = _in_batch_order(x, features) if isinstance(features, Grid) else x
    return replace(read(x, Wanted(components, _score_dimension(x))), has_scores=True)


def bare(x: Any, names: Names, axis: int) -> Array:
    """The values as they lie, but with the features along `axis` in the order of `names`."""
    if names is not None:
        x = _in_order(x, Dimension(x.dims[axis], len(names), names), "The DataArray")
    return _lazy_values(x)


def over_features(x: Any, names: Names, groups: Sequence[Any], holder: str) -> Array:
    """Its values for features with these `names`, repeated along the dimensions that it lacks.

    With `groups`, one other dimension may have their labels.
    """
    if x.ndim == 0 or (isinstance(names, Grid) and not names.is_named):
        return x.data
    if isinstance(names, Grid):
        batch, features = names.batch, names.dimensions
    else:
        batch = tuple(Dimension(dim, x.sizes[dim]) for dim in x.dims[:-1])
        features = (Dimension(x.dims[-1], len(names) if names else x.shape[-1], names),)
    own = [along.name for along in features]
    if groups and len(others := [dim for dim in x.dims if dim not in own]) == 1:
        batch = (Dimension(others[0], len(groups), tuple(groups)),)
    sizes = {along.name: along.length for along in (*batch, *features)}
    if strangers := [dim for dim in x.dims if dim not in sizes]:
        raise ValueError(
            f"{holder} has the dimensions {strangers}, but the features lie along {own}."
        )
    for along in (*batch, *features):
        x = _in_order(x, along, holder) if along.name in x.dims else x
    values = x.variable.set_dims(sizes).data
    return values.reshape(*values.shape[: len(batch)], -1)


def _feature_dimensions(x: Any, names: Names, axis: Any, batch_dims: int) -> tuple[Any, ...]:
    if isinstance(names, Grid):
        axis = names.axes
    elif axis is None:
        if x.ndim > batch_dims + 2 and names is None:
            raise ValueError(
                f"A DataArray with the dimensions {x.dims} can be read in several ways. Name those "
                f"of the features, as in feature_axis={x.dims[-2:]}."
            )
        axis = _score_dimension(x) if x.ndim else -1
    given = axis if isinstance(axis, tuple | list) else [axis]
    if unknown := [dim for dim in given if isinstance(dim, str) and dim not in x.dims]:
        raise ValueError(f"feature_axis names {unknown}, but the dimensions are {x.dims}.")
    axes = [x.get_axis_num(dim) if isinstance(dim, str) else dim for dim in given]
    if x.ndim == len(axes) == 1:  # a single row
        return x.dims
    return tuple(x.dims[axis] for axis in checked_axes(axes, x.shape, batch_dims))


def _grid_of(x: Any, features: tuple[Any, ...], batch_dims: int) -> Grid:
    axes = tuple(x.get_axis_num(dim) - x.ndim for dim in features)
    batch = tuple(_dimension(x, dim) for dim in x.dims[:batch_dims])
    grid = Grid(tuple(_dimension(x, dim) for dim in features), axes, batch)
    for along in grid.dimensions:
        check_unique(along.labels or (), "The DataArray", f"{along.name} coordinates")
    return grid


def _dimension(x: Any, name: Any) -> Dimension:
    if name not in x.coords or (index := x.indexes.get(name)) is None:
        return Dimension(name, x.sizes[name])
    titles = index.names if index.nlevels > 1 else [None]
    return Dimension(name, len(index), TitledNames.of(plain_labels(index), titles))


def _on_grid(x: Any, grid: Grid) -> Any:
    if absent := [along.name for along in grid.dimensions if along.name not in x.dims]:
        raise ValueError(
            f"The DataArray lacks the dimensions {absent}, which the fit had. Rename its own, "
            f"{x.dims}, or pass x.data to match them by position."
        )
    for along in grid.dimensions:
        x = _in_order(x, along, "The DataArray")
    return _in_batch_order(x, grid)


def _in_batch_order(x: Any, grid: Grid) -> Any:
    batch = [along for along in grid.batch if along.name in x.dims]
    for along in batch:
        x = _in_order(x, along, "The DataArray")
    return x.transpose(*(along.name for along in batch), ...) if batch else x


def _in_order(x: Any, wanted: Dimension, holder: str) -> Any:
    """`x` with the labels of `wanted` along that dimension, if both have labels."""
    own = _dimension(x, wanted.name)
    if own.labels is None or wanted.labels is None:
        if own.length != wanted.length:
            raise ValueError(
                f"{holder} has {own.length} values along {own.name!r}, but needs {wanted.length}."
            )
        return x
    if own.labels == wanted.labels:
        return x
    if own.labels[::-1] == wanted.labels:  # which needs no copy
        return x.isel({own.name: slice(None, None, -1)})
    what = f"{own.name} coordinates"
    return x.isel({own.name: positions_of(wanted.labels, own.labels, holder, what)})


def _lazy_values(x: Any) -> Array:
    variable = x.variable
    # Asking for the data of a variable that is still in its file would load all of it.
    if variable.chunks is not None or variable._in_memory:
        return to_array(variable.data)
    return Converted(variable, variable.dtype, np.asarray).unless_small()
