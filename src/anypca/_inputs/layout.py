"""Which axes of an array hold separate PCAs, samples and features."""

import math
from typing import Any, NamedTuple, TypeVar

from anypca._backend import Array
from anypca._inputs.arguments import whole_number

T = TypeVar("T")


class Layout(NamedTuple):
    """`feature_axis` is -1 where the features come last, however many axes there are."""

    batch_dims: int = 0
    feature_axis: int = -1

    @classmethod
    def of(cls, shape: tuple[int, ...], feature_axis: int | None, batch_dims: int) -> "Layout":
        """Check the arguments of a fit against the shape of its data."""
        ndim = len(shape)
        if whole_number(batch_dims, "batch_dims") < 0:
            raise ValueError(f"batch_dims cannot be negative, but is {batch_dims}.")
        if ndim < batch_dims + 2:
            remedy = "Lower batch_dims." if batch_dims else "For one feature, pass x[:, None]."
            raise ValueError(
                f"PCA needs an axis of rows and an axis of features, but got shape {shape} with "
                f"batch_dims={batch_dims}. {remedy}"
            )
        if feature_axis is None:
            if ndim > 2 and batch_dims == 0:
                raise ValueError(
                    f"An array of shape {shape} can be read in several ways. Pass feature_axis "
                    "(say, -1) to pool the other axes as the samples of one PCA, or batch_dims="
                    f"{ndim - 2} for a separate PCA of each matrix. To make each x[i] one sample, "
                    "reshape to two axes."
                )
            return cls(batch_dims)
        if not (
            -ndim <= whole_number(feature_axis, "feature_axis") < ndim
            and feature_axis % ndim >= batch_dims
        ):
            raise ValueError(
                f"feature_axis={feature_axis} must name an axis of shape {shape} that comes after "
                f"its {batch_dims} batch axes."
            )
        return cls(int(batch_dims), -1 if feature_axis % ndim == ndim - 1 else int(feature_axis))

    def axis(self, ndim: int) -> int:
        """The position of the features in an array with `ndim` axes."""
        if ndim == self.batch_dims + 1:  # a single vector
            return ndim - 1
        position = self.feature_axis + ndim * (self.feature_axis < 0)
        if not self.batch_dims <= position < ndim:
            raise ValueError(
                f"The model was fitted with feature_axis={self.feature_axis} and batch_dims="
                f"{self.batch_dims}, which an array of {ndim} axes cannot have."
            )
        return position

    def split(self, shape: tuple[T, ...]) -> tuple[tuple[T, ...], tuple[T, ...], T]:
        """The shape of the batch, the shape of the samples, and the number of features."""
        axis = self.axis(len(shape))
        samples = shape[self.batch_dims : axis] + shape[axis + 1 :]
        return shape[: self.batch_dims], samples, shape[axis]

    def flatten(self, xp: Any, x: Array) -> Array:
        """`x` with the shape (…, rows, features)."""
        if x.ndim == self.batch_dims + 2 and self.feature_axis == -1:
            return x
        batch, samples, width = self.split(tuple(x.shape))
        if self.feature_axis != -1:
            x = xp.moveaxis(x, self.axis(x.ndim), -1)
        return xp.reshape(x, (*batch, math.prod(samples), width))

    def unflatten(self, xp: Any, rows: Array, samples: tuple[int, ...]) -> Array:
        """Undo `flatten`, for rows of any width."""
        if len(samples) != 1:
            rows = xp.reshape(rows, (*rows.shape[:-2], *samples, rows.shape[-1]))
        return rows if self.feature_axis == -1 else xp.moveaxis(rows, -1, self.axis(rows.ndim))
