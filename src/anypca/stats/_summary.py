"""How much of the variance the components explain."""

from dataclasses import dataclass

import numpy as np

from anypca._backend import Array
from anypca._models.model import PCAModel
from anypca.stats._checks import check_model
from anypca.stats._host import on_host
from anypca.stats._tables import LabelledArray, Report, table


@dataclass(frozen=True, eq=False, repr=False)
class Summary(Report):
    """The importance of each component.

    Attributes:
        standard_deviation: Of each component's scores.
        share: Each component's share of the total variance.
        cumulative_share: The share of each component together with those before it.
        cumulative_signal_to_noise: The variance up to each component, over all that comes after.
    """

    standard_deviation: Array
    share: Array
    cumulative_share: Array
    cumulative_signal_to_noise: Array

    @property
    def signal_to_noise(self) -> Array:
        """The model's kept variance over its discarded variance. Infinite if it discards none."""
        return self.cumulative_signal_to_noise[..., -1]

    def _caption(self) -> str:
        kept = on_host(self.cumulative_share)[..., -1]
        extent = f"{kept.min():.1%} to {kept.max():.1%}" if kept.ndim > 0 else f"{kept:.1%}"
        return f"The components keep {extent} of the variance"

    def _table(self) -> LabelledArray:
        cells = np.ndindex(tuple(self.share.shape))
        return table(
            [f"{batch or ''} PC{i + 1}".strip() for *batch, i in cells],
            {
                "standard deviation": self.standard_deviation,
                "share": self.share,
                "cumulative share": self.cumulative_share,
                "signal to noise": self.cumulative_signal_to_noise,
            },
        )


def summary(model: PCAModel) -> Summary:
    """The standard deviation, share, cumulative share and signal-to-noise ratio of a model.

    Example:
        >>> import anypca
        >>> anypca.stats.summary(anypca.from_covariance([[9, 0], [0, 1]]))
        The components keep 100.0% of the variance
             standard deviation   share  cumulative share  signal to noise
        PC1                   3  0.9000            0.9000                9
        PC2                   1  0.1000            1.0000              inf
    """
    check_model(model, "summary")
    xp, variances = model._library.xp, model.explained_variance
    kept = xp.cumulative_sum(variances, axis=-1)
    # Summed from the small end, as the total less the kept variance would cancel.
    later = xp.cumulative_sum(xp.flip(variances, axis=-1), axis=-1, include_initial=True)
    discarded = model.noise_variance[..., None] * (model.n_features - model.n_components)
    noise = xp.flip(later[..., :-1], axis=-1) + discarded
    ratio = xp.where(noise > 0, kept / xp.where(noise > 0, noise, 1.0), xp.inf)
    share = model.explained_variance_ratio
    return Summary(xp.sqrt(variances), share, xp.cumulative_sum(share, axis=-1), ratio)
