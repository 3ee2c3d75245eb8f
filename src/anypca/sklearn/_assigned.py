"""The public attributes are an estimator's state, whether a fit set them or a user did."""

from typing import Any, NamedTuple

import numpy as np

from anypca._backend import Array, DType, Library, convert, is_array, library_of
from anypca._inputs.checks import as_array
from anypca._models.model import Diagnostics, PCAModel
from anypca._models.moving import still_resolved


def like_components(value: Any, components: Array) -> Array:
    """An array, a list or a number, in the library and the dtype of `components`."""
    return _floats(value, library_of(components), components.dtype)


def _floats(value: Any, library: Library, dtype: DType = None) -> Array:
    is_own = is_array(value) and not isinstance(value, np.generic)
    return convert(value if is_own else np.asarray(as_array(value, "An attribute")), library, dtype)


def assembled(
    components: Any, mean: Any = None, variances: Any = None, whiten: bool = False
) -> PCAModel:
    """A model that multiplies by `components`, which need not be orthonormal.

    Unknown variances are 0, with which `transform` always subtracts the mean first.
    """
    library = library_of(components)
    components = _floats(components, library)
    xp, dtype, (k, d) = library.xp, components.dtype, components.shape
    zeros, rank = library.zeros((d,), dtype), k
    if variances is None:
        variances = library.zeros((k,), dtype)
    elif (variances := like_components(variances, components)).shape != (k,):
        raise ValueError(
            f"There are {k} components_, but explained_variance_ has the shape "
            f"{tuple(variances.shape)}. Keep the same ones of both."
        )
    elif k:  # the null ones at the end have the whitened score 0
        resolved = still_resolved(variances, True, library.eps(dtype))
        rank = int(xp.max((library.arange(k) + 1) * xp.astype(resolved, xp.int32)))
    return PCAModel(
        components=components,
        explained_variance=variances,
        mean=zeros if mean is None else zeros + like_components(mean, components),
        scale=zeros + 1,
        feature_variance=zeros,
        noise_variance=zeros[0],
        n_samples=None,
        rank=rank,
        feature_names=None,
        diagnostics=Diagnostics("none", "the attributes were assigned", 0, 0.0),
        center=True,
        standardize=False,
        whiten=whiten,
        correction=1.0,
        feature_axis=-1,
    )


class Past(NamedTuple):
    """What the attributes of an `IncrementalPCA` tell of the rows that it has seen.

    Its arrays are in the widest float, so that a large mean costs the `rows` no digits.
    """

    rows: Array  # a pair about the mean for each component, which together count as `n_samples`
    n_samples: float
    rest: Array  # each feature's sum of squares outside the components
    dtype: DType  # of the components

    @classmethod
    def of(cls, estimator: Any, library: Library) -> "Past":
        needed = "components_", "singular_values_", "mean_", "n_samples_seen_"
        if absent := [name for name in needed if getattr(estimator, name, None) is None]:
            raise ValueError(
                f"To go on from assigned attributes, partial_fit also needs {absent}. Assign them, "
                "or start again with fit."
            )
        components, sizes, mean = (
            _floats(getattr(estimator, name), library, library.wide) for name in needed[:3]
        )
        xp, n, k = library.xp, float(estimator.n_samples_seen_), components.shape[0]
        axes = sizes[:, None] * components
        rest = 0 * mean
        if (variance := getattr(estimator, "var_", None)) is not None:
            squares = n * _floats(variance, library, library.wide)
            rest = xp.clip(squares - xp.sum(axes * axes, axis=0), min=0.0)
        rows = mean + (k / n) ** 0.5 * xp.concat([axes, -axes])
        return cls(rows, n, rest, _floats(estimator.components_, library).dtype)

    @property
    def weights(self) -> Array:
        return np.full(self.rows.shape[0], self.n_samples / self.rows.shape[0])
