"""The arguments that every kind of fit shares. `anypca.fit` describes them."""

import numbers
from dataclasses import dataclass, replace
from typing import TypedDict, get_args

from anypca._backend import Array, Rows, library_of
from anypca._inputs.arguments import check_choice, check_flag, real_number, whole_number
from anypca._models.whitening import Whiten, check_whiten
from anypca._rows.scaling import Convention
from anypca._rows.weights import WeightKind
from anypca._solve.choice import SOLVERS, Solver

_WEIGHT_KINDS = (None, *get_args(WeightKind))
# A gradient divides the error of a component by the gaps between variances. So a float32 fit that
# is to be differentiated iterates to a tenth of the usual residual.
_TOL_FOR_GRADIENTS = 1e-4


class FitOptions(TypedDict, total=False):
    center: bool
    standardize: bool
    whiten: Whiten
    correction: float
    solver: Solver
    tol: float | None
    seed: int
    weight_kind: WeightKind | None


@dataclass(frozen=True, slots=True)
class Options:
    n_components: int | float | None = None
    center: bool = True
    standardize: bool = False
    whiten: Whiten = False
    correction: float = 1
    solver: Solver = "auto"
    tol: float | None = None
    seed: int = 0
    weight_kind: WeightKind | None = None
    guesses: Rows = None  # the components of `start`

    def __post_init__(self) -> None:
        k = self.n_components
        if isinstance(k, bool) or not (k is None or isinstance(k, (int, numbers.Real))):
            raise TypeError(f"n_components must be None, a count or a share, but is {k!r}.")
        if k is not None and not (0 < k < 1 if self.is_share else k >= 1):
            raise ValueError(
                "n_components must be a whole number of at least 1, a share of the variance "
                f"strictly between 0 and 1, or None for all, but is {k!r}."
            )
        for name in ("center", "standardize"):
            check_flag(getattr(self, name), name)
        check_whiten(self.whiten)
        check_choice(self.weight_kind, "weight_kind", _WEIGHT_KINDS)
        check_choice(self.solver, "solver", SOLVERS)
        if self.tol is not None:
            real_number(self.tol, "tol", below=1)
        real_number(self.correction, "correction")
        whole_number(self.seed, "seed", least=0)

    @property
    def is_share(self) -> bool:
        return not (self.n_components is None or isinstance(self.n_components, numbers.Integral))

    @property
    def share(self) -> float:
        return float(self.n_components or 1)

    @property
    def convention(self) -> Convention:
        flags = bool(self.center), bool(self.standardize)
        return Convention(*flags, float(self.correction), self.weight_kind)

    def for_gradients(self, x: Array) -> "Options":
        library = library_of(x)
        is_single = library.float_for(x.dtype) == library.xp.float32
        return replace(self, tol=_TOL_FOR_GRADIENTS) if is_single and self.tol is None else self

    def most_components(self, shape: tuple[int, ...]) -> int:
        """Or for a share the most that it could be. `shape` counts only the rows with weight."""
        *batch_shape, n_rows, n_features = shape
        if 0 in shape:
            raise ValueError(
                f"There is nothing to fit: the data have {n_rows} rows with weight, and "
                f"{n_features} features."
            )
        limit = min(n_rows, n_features)
        if self.is_share and batch_shape:
            raise ValueError(
                "With batch_dims or groups, n_components cannot be a share, as each PCA would need "
                "its own count. Fit all components or a whole number, and get each member's count "
                "from anypca.stats.share_rule(model, share)."
            )
        if self.n_components is None or self.is_share:
            return limit
        if self.n_components > limit:
            raise ValueError(
                f"n_components={self.n_components} is more than data with {n_rows} rows and "
                f"{n_features} features have. Ask for at most {limit}."
            )
        return int(self.n_components)
