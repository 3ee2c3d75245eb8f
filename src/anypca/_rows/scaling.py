"""From the moments of some rows to the factors that turn them into the matrix X of a fit."""

from typing import NamedTuple

import numpy as np

from anypca._backend import HostArray
from anypca._inputs.names import in_member
from anypca._linalg.complex import twice
from anypca._rows.moments import Moments
from anypca._rows.weights import WeightKind, leaves_a_divisor


class Convention(NamedTuple):
    """The arguments of `anypca.fit` that say which matrix it decomposes."""

    center: bool = True
    standardize: bool = False
    correction: float = 1
    weight_kind: WeightKind | None = None
    point: HostArray | None = None  # a row that is subtracted, where the mean is not
    scale: HostArray | None = None  # a row that divides, where the deviations do not

    @property
    def is_shifted(self) -> bool:
        return self.center or self.point is not None

    @property
    def is_scaled(self) -> bool:
        return self.standardize or self.scale is not None

    def origin(self, moments: Moments) -> HostArray:
        """What is subtracted from the rows."""
        if self.center:
            return moments.mean
        return np.zeros(moments.shift.shape) if self.point is None else self.point

    def mean_left(self, moments: Moments) -> HostArray:
        """The mean of the rows after that, if they are not centred."""
        return (moments.shift - self.origin(moments)) + moments.offset

    def spread(self, moments: Moments) -> HostArray:
        """The root mean square of each column about the origin."""
        deviation = moments.deviation
        return deviation if self.center else np.hypot(deviation, self.mean_left(moments))


class Scaling(NamedTuple):
    """X is the weighted and centred rows over `unit`. Then XᵀX has entries of at most 1.

    XᵀX has the sum of the weights as its divisor. Times `norm`² and `inflation`, it is the
    covariance that was asked for. All are arrays of the host.
    """

    n_samples: HostArray
    inflation: HostArray
    scale: HostArray  # what standardising divides each column by
    norm: HostArray  # the root mean square of the largest column, once it is standardised
    unit: HostArray  # infinite for a column of zeros, which clears its rounding
    diagonal: HostArray  # of XᵀX

    @classmethod
    def of(cls, moments: Moments, convention: Convention, parts: int = 1) -> "Scaling":
        """The two `parts` of a complex feature get one scale."""
        _, standardize, correction, weight_kind, _, scale = convention
        n_samples = moments.weights.n_samples(weight_kind)
        _require_a_divisor(n_samples[..., 0, 0], correction)
        inflation, deviation = n_samples / (n_samples - correction), moments.deviation

        scale = np.ones(deviation.shape) if scale is None else scale
        if standardize:
            whole = deviation
            if parts > 1:
                whole = twice(np.hypot(deviation[..., ::2], deviation[..., 1::2]))
            scale = np.where(whole > 0, whole * np.sqrt(inflation), 1.0)
        sizes = convention.spread(moments) / scale
        norm = sizes.max(axis=-1, keepdims=True)
        norm[norm == 0] = 1
        unit = np.where(sizes > 0, scale * norm, np.inf)
        return cls(n_samples, inflation, scale, norm, unit, (sizes / norm) ** 2)

    @property
    def trace(self) -> HostArray:
        return self.diagonal.sum(axis=-1, keepdims=True)


def _require_a_divisor(counts: HostArray, correction: float) -> None:
    least = float(counts.min())
    if not least > 0:
        raise ValueError(
            f"There are no rows to fit{in_member(~(counts > 0))}: the data are empty or all "
            "weights are 0."
        )
    if not leaves_a_divisor(least, correction):
        raise ValueError(
            f"The rows and their weights amount to {least:g} samples"
            f"{in_member(counts == least)}. That leaves nothing to divide by after "
            f"correction={correction:g}. Add rows, or pass correction=0."
        )
