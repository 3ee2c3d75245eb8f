"""Which kernel, with which parameters."""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias, get_args

from anypca._backend import Array, library_of
from anypca._models.store import Record
from anypca._sources.moments import Moments

KernelName = Literal["rbf", "laplacian", "poly", "sigmoid", "linear", "cosine", "precomputed"]
KernelFunction: TypeAlias = Callable[[Array, Array], Array]
_NAMES = get_args(KernelName)


@dataclass(frozen=True)
class Kernel(Record, kind="kernel"):
    """A kernel as `fit_kernel` describes it. `gamma` is None where the kernel has no such thing."""

    function: KernelName | KernelFunction
    gamma: float | None = None
    degree: float = 3
    coef0: float = 1

    def __post_init__(self) -> None:
        if not (callable(self.function) or isinstance(self.function, str)):
            raise TypeError(
                f"kernel must be a name or a function, but is a {type(self.function).__name__}. "
                'Pass a kernel matrix as x, with kernel="precomputed".'
            )
        if not callable(self.function) and self.function not in _NAMES:
            raise ValueError(
                f"kernel must be a function or one of {_NAMES}, not {self.function!r}."
            )
        for name, least in (("gamma", 0), ("degree", 0), ("coef0", -math.inf)):
            value = getattr(self, name)
            if name == "gamma" and value is None:
                continue
            if not (isinstance(value, numbers.Real) and math.isfinite(value)) or (value < least):
                wanted = "a finite number" + " of at least 0" * (least == 0)
                raise ValueError(f"{name} must be {wanted}, but is {value!r}.")
            object.__setattr__(self, name, float(value))  # NumPy's would widen float32 arrays

    @property
    def is_built_in(self) -> bool:
        """Whether its values can be computed here, and so in any precision."""
        return not callable(self.function) and self.function != "precomputed"

    def scaled_to(self, moments: Moments) -> "Kernel":
        """With a missing `gamma` chosen so that the units of the data make no difference."""
        if self.function not in ("rbf", "laplacian", "poly", "sigmoid"):
            return replace(self, gamma=None)
        if self.gamma is not None:
            return self
        xp, spread = library_of(moments.mean).xp, moments.deviation
        if self.function in ("poly", "sigmoid"):
            spread = xp.hypot(spread, moments.mean)
        size = float(xp.sum(spread if self.function == "laplacian" else spread * spread))
        return replace(self, gamma=1 / size if size > 0 else 1.0)

    def __str__(self) -> str:
        name = self.function if isinstance(self.function, str) else "custom"
        parts = [f"{name} kernel"] + [f"gamma={self.gamma or 0:.4g}"] * (self.gamma is not None)
        parts += [f"degree={self.degree:g}"] * (name == "poly")
        return ", ".join(parts + [f"coef0={self.coef0:g}"] * (name in ("poly", "sigmoid")))
