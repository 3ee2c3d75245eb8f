"""Which kernel, with which parameters."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias, get_args

import numpy as np

from anypca._backend import HostArray, Rows
from anypca._inputs.arguments import check_choice, real_number
from anypca._models.store import Record

KernelName = Literal["rbf", "laplacian", "poly", "sigmoid", "linear", "cosine", "precomputed"]
KernelFunction: TypeAlias = Callable[[Rows, Rows], Rows]

_DISTANCE_POWERS = {"rbf": 2, "laplacian": 1}


@dataclass(frozen=True)
class Kernel(Record, kind="kernel"):
    """A kernel as `fit_kernel` describes it. `gamma` is None where the kernel has no such thing."""

    function: KernelName | KernelFunction
    gamma: float | None = None
    degree: float = 3
    coef0: float = 1

    def __post_init__(self) -> None:
        if isinstance(self.function, str):
            check_choice(self.function, "A kernel's name", get_args(KernelName))
        elif not callable(self.function):
            raise TypeError(
                f"kernel must be a name or a function, but is a {type(self.function).__name__}. "
                'Pass a kernel matrix as x, with kernel="precomputed".'
            )
        # They become Python's floats, as NumPy's would widen float32 arrays.
        if self.gamma is not None:
            object.__setattr__(self, "gamma", real_number(self.gamma, "gamma"))
        object.__setattr__(self, "degree", real_number(self.degree, "degree"))
        object.__setattr__(self, "coef0", real_number(self.coef0, "coef0", least=-math.inf))

    @property
    def is_built_in(self) -> bool:
        """Whether its values can be computed here, and so in any precision."""
        return not callable(self.function) and self.function != "precomputed"

    @property
    def may_be_indefinite(self) -> bool:
        """Whether its matrix can have negative eigenvalues."""
        if self.function == "poly":
            return self.coef0 < 0 or not self.degree.is_integer()
        return self.function == "sigmoid" or not self.is_built_in

    @property
    def distance_power(self) -> int | None:
        """The p of a kernel exp(−γ·Σ|aᵢ − bᵢ|^p), and None for any other."""
        return None if callable(self.function) else _DISTANCE_POWERS.get(self.function)

    def scaled_to(self, mean: HostArray, deviation: HostArray) -> "Kernel":
        """With a missing `gamma` chosen so that the units of such columns make no difference."""
        if self.distance_power is not None:
            size = float(np.sum(deviation**self.distance_power))
        elif self.function in ("poly", "sigmoid"):
            size = float(np.sum(deviation**2 + mean**2))
        else:
            return replace(self, gamma=None)
        if self.gamma is not None:
            return self
        if not size < math.inf or (np.any(deviation) and not size > np.finfo(float).tiny):
            raise ValueError(
                f"No gamma suits values that vary by {np.max(deviation):.2g}. Rescale the data."
            )
        return replace(self, gamma=1 / size if size > 0 else 1.0)

    def __str__(self) -> str:
        parts = [f"{'custom' if callable(self.function) else self.function} kernel"]
        if self.gamma is not None:
            parts.append(f"gamma={self.gamma:.4g}")
        if self.function == "poly":
            parts.append(f"degree={self.degree:g}")
        if self.function in ("poly", "sigmoid"):
            parts.append(f"coef0={self.coef0:g}")
        return ", ".join(parts)
