"""What an adapter is asked, and what it gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from anypca._backend import Array, is_instance
from anypca._inputs.names import Grid, Names
from anypca._inputs.views import unflattened


class Wanted(NamedTuple):
    """Which features to take from a container."""

    names: Names = None  # those of a fit, which pick and order labelled features
    feature_axis: Any = None
    batch_dims: int = 0


@dataclass(frozen=True, eq=False)
class Unpacked:
    """The rows of a container, and the way back into it. This class serves bare arrays.

    Attributes:
        values: An array, a sparse matrix, a file, a view or a Dask array. Missing values are NaN.
        names: The labels of the features, or None.
        feature_axis: Where `values` has the features, or None if the user has not said.
    """

    values: Array
    names: Names = None
    feature_axis: int | None = None

    @property
    def row_labels(self) -> Any:
        """A pandas index, or None."""
        return None

    def aligned(self, other: Any, name: str) -> Any:
        """`other`, which has a value for each row, in the order of these rows."""
        return None if other is None else in_order_of(self.row_labels, other, name)

    def with_components(self, values: Array, names: Sequence[Any]) -> Any:
        """A container with these rows, that holds other columns."""
        return values

    def with_features(self, values: Array, names: Names) -> Any:
        """The same for the features of a model, which has these `names` or None."""
        if isinstance(names, Grid) and len(names.axes) > 1:
            return unflattened(values, names.shape, names.axes)
        return values

    def with_one_value(self, values: Array) -> Any:
        """The same for a single value in each row."""
        return values


def in_order_of(index: Any, other: Any, name: str) -> Any:
    """`other` in the order of a pandas index, if it has one too."""
    if index is None or other is None:
        return other
    if is_instance(other, "xarray", "DataArray") and other.ndim == 1 and other.indexes:
        other = other.to_series()
    if not hasattr(getattr(other, "index", None), "equals") or other.index.equals(index):
        return other
    if not (index.is_unique and other.index.is_unique and index.isin(other.index).all()):
        raise ValueError(
            f"The index of {name} does not match that of the rows. To match them by position, "
            f"pass {name}.to_numpy()."
        )
    return other.reindex(index)


def require_columns(wanted: Wanted, container: str) -> None:
    if wanted.feature_axis not in (None, 1, -1):
        raise ValueError(f"The features of {container} are its columns. Transpose it first.")
