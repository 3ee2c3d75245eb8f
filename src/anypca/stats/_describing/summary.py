"""How much of the variance the components explain."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from anypca._backend import Array, library_of
from anypca._ica.model import ICAModel
from anypca._models.model import PCAModel
from anypca._solve.contract import tie_tolerance
from anypca.stats._checks import AnyModel, check_any_model
from anypca.stats._host import on_host
from anypca.stats._labelled import LabelledArray, with_labels
from anypca.stats._readable.result import ReadableComponents, fitted, shares_of
from anypca.stats._tables import Report, member_labels


@dataclass(frozen=True, eq=False, repr=False)
class Summary(Report):
    """The importance of each component.

    Attributes:
        standard_deviation: The square root of each component's variance.
        share: Each component's share of the total variance.
        cumulative_share: The share of each component together with those before it.
        cumulative_signal_to_noise: The variance up to each component, over all that comes after.
        component_names: The labels of the components, such as `PC1`.
    """

    standard_deviation: Array
    share: Array
    cumulative_share: Array
    cumulative_signal_to_noise: Array
    component_names: tuple[str, ...]
    _is_standardised: bool = False  # as the variance of a rotation is, even if the fit was not
    _members: tuple[Sequence[Any], ...] = ()  # the labels along each axis of a batch

    @property
    def signal_to_noise(self) -> Array:
        """The model's kept variance over its discarded variance. Infinite if it discards none."""
        return self.cumulative_signal_to_noise[..., -1]

    def _caption(self) -> str:
        kept = on_host(self.cumulative_share)[..., -1]
        extent = f"{kept.min():.1%} to {kept.max():.1%}" if kept.ndim > 0 else f"{kept:.1%}"
        whole = "standardised variance" if self._is_standardised else "variance"
        return f"The components keep {extent} of the {whole}"

    def _table(self) -> LabelledArray:
        columns = {
            "standard deviation": self.standard_deviation,
            "share": self.share,
            "cumulative share": self.cumulative_share,
            "signal to noise": self.cumulative_signal_to_noise,
        }
        values = np.stack([on_host(column) for column in columns.values()], axis=-1)
        return with_labels(values, *self._members, self.component_names, list(columns))

    def _printed(self) -> LabelledArray:
        """Where no variance is left, there is no noise to compare with."""
        whole = self._table()
        return with_labels(np.where(np.isinf(whole), np.nan, whole), *whole.labels)


def summary(model: AnyModel | ReadableComponents) -> Summary:
    """The standard deviation, share, cumulative share and signal-to-noise ratio of a model.

    It may be a PCA, a kernel PCA, whose variance is that in the kernel's feature space, or an ICA.
    Rotated or sparse components are summarised by their `explained_variance`.

    Example:
        >>> import anypca
        >>> anypca.stats.summary(anypca.from_covariance([[9, 0], [0, 1]]))
        The components keep 100.0% of the variance
             standard deviation   share  cumulative share  signal to noise
        PC1                   3  0.9000            0.9000                9
        PC2                   1  0.1000            1.0000                -
    """
    check_any_model(fitted(model), "summary")
    is_rotated = isinstance(model, ReadableComponents) and model.rotation is not None
    variances = model.explained_variance
    xp = library_of(variances).xp
    kept = xp.cumulative_sum(variances, axis=-1)
    # Summed from the small end, as the total less the kept variance would cancel.
    later = xp.cumulative_sum(xp.flip(variances, axis=-1), axis=-1, include_initial=True)
    noise = xp.flip(later[..., :-1], axis=-1) + _discarded(model)[..., None]
    ratio = xp.where(noise > 0, kept / xp.where(noise > 0, noise, 1.0), xp.inf)
    share = shares_of(model)
    cumulative = xp.cumulative_sum(share, axis=-1)
    names, members = model.component_names, member_labels(model)
    return Summary(xp.sqrt(variances), share, cumulative, ratio, names, is_rotated, members)


def _discarded(model: AnyModel | ReadableComponents) -> Array:
    if isinstance(model, PCAModel):
        return model.noise_variance * (model.n_features - model.n_components)
    library = library_of(model.explained_variance)
    xp, eps = library.xp, library.eps(model.explained_variance.dtype)
    total = xp.sum(model.feature_variance) if isinstance(model, ICAModel) else model.total_variance
    rest = total - xp.sum(model.explained_variance)
    return xp.where(rest > tie_tolerance(eps) * total, rest, 0.0)  # any less is rounding
