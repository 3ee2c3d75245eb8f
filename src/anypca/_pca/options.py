"""The arguments that every kind of fit shares. `anypca.fit` describes them."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypedDict, Unpack, get_args

import numpy as np

from anypca._backend import Array, HostArray, Rows, library_of
from anypca._inputs.arguments import check_choice, check_flag, real_number, whole_number
from anypca._inputs.names import Names
from anypca._inputs.per_feature import per_feature, valid_on_host
from anypca._linalg.complex import interleaved, twice
from anypca._models.gaps import Missing
from anypca._models.model import PCAModel
from anypca._models.whitening import Whiten, check_whiten
from anypca._rows.scaling import Convention
from anypca._rows.signature import Signature
from anypca._rows.weights import WeightKind
from anypca._solve.choice import SOLVERS, Solver

_WEIGHT_KINDS = (None, *get_args(WeightKind))
# What is meant as `True` or `False`, and not as a value for each feature.
_FLAGS = (int, float, np.generic, str, type(None))
_MISSING = get_args(Missing)
# A gradient divides the error of a component by the gaps between variances. So a float32 fit that
# is to be differentiated iterates to a tenth of the usual residual.
_TOL_FOR_GRADIENTS = 1e-4
# The arguments that only `anypca.fit` has, and what the user of a stream can do instead.
_IN_PLACE_OF = {
    "missing": (
        "To leave out incomplete rows, give them no weight: weights=lambda x: (x == x).all(-1) for "
        "fit_batches, or update(x, (x == x).all(-1)). To estimate missing cells, pass all rows to "
        "anypca.fit, which also reads a memmap or a file in blocks."
    ),
    "start": "Leave it out, or pass all rows to anypca.fit.",
    "differentiable": "Gradients need all rows at once: pass them to anypca.fit.",
}


class FitOptions(TypedDict, total=False):
    """Those that fits of streams, of clusters and of matrices take too."""

    center: Any
    standardize: Any
    whiten: Whiten
    correction: float
    solver: Solver
    tol: float | None
    seed: int
    weight_kind: WeightKind | None


_SHARED = tuple(FitOptions.__annotations__)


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
    missing: Missing = "raise"
    differentiable: bool = False
    progress: bool = False
    start: PCAModel | None = None
    guesses: Rows = None  # the components of `start`
    mixes_ties: bool = False  # which gradients need, as `with_ties_mixed` explains
    # The values that were passed as `center` and as `standardize`. That flag is then false.
    point: Any = None
    scale: Any = None

    @classmethod
    def of(cls, n_components: int | float | None, **options: Unpack[FitOptions]) -> Self:
        """From the arguments of a user."""
        fields: dict[str, Any] = {**options}
        if unknown := [name for name in fields if name not in _SHARED]:
            raise TypeError(f"This fit takes no argument {unknown[0]!r}.")
        for flag, name in (("center", "point"), ("standardize", "scale")):
            if not isinstance(fields.get(flag), _FLAGS):
                fields[name], fields[flag] = fields[flag], False
        return cls(n_components, **fields)

    def __post_init__(self) -> None:
        k = self.n_components
        if isinstance(k, bool) or not (k is None or isinstance(k, (int, numbers.Real))):
            raise TypeError(f"n_components must be None, a count or a share, but is {k!r}.")
        if k is not None and not (0 < k < 1 if self.is_share else k >= 1):
            raise ValueError(
                "n_components must be a whole number of at least 1, a share of the variance "
                f"strictly between 0 and 1, or None for all, but is {k!r}."
            )
        for name in ("center", "standardize", "differentiable", "progress"):
            check_flag(getattr(self, name), name)
        check_whiten(self.whiten)
        check_choice(self.weight_kind, "weight_kind", _WEIGHT_KINDS)
        check_choice(self.missing, "missing", _MISSING)
        check_choice(self.solver, "solver", SOLVERS)
        if self.tol is not None:
            real_number(self.tol, "tol", below=1)
        real_number(self.correction, "correction")
        whole_number(self.seed, "seed", least=0)
        if self.differentiable and self.missing != "raise":
            raise ValueError(
                f"differentiable=True cannot be combined with missing={self.missing!r}. Give "
                "incomplete rows a weight of 0, or impute them first."
            )

    @property
    def is_share(self) -> bool:
        return not (self.n_components is None or isinstance(self.n_components, numbers.Integral))

    @property
    def share(self) -> float:
        return float(self.n_components or 1)

    def arranged(self, names: Names, shape: tuple[int, ...], groups: Sequence[Any] = ()) -> Self:
        """With `point` and `scale` as arrays in the `shape` of the batch and then the features."""
        point, scale = self.point, self.scale
        if point is None and scale is None:
            return self
        point = None if point is None else per_feature(point, "center", names, shape, groups)
        scale = None if scale is None else per_feature(scale, "standardize", names, shape, groups)
        return replace(self, point=point, scale=scale)

    def checked(self, rows: Signature, is_empty: HostArray | bool = False) -> Self:
        """`arranged` for these rows, on the host. A column that `is_empty` needs no valid value."""
        if self.point is None and self.scale is None:
            return self
        given = self.arranged(rows.names, (*rows.shape[:-1], rows.dimension))
        point, scale, names, single = given.point, given.scale, rows.names, rows.single
        if point is not None:
            point = valid_on_host(point, "center", names, single, is_empty, rows.parts > 1)
        if scale is not None:
            scale = valid_on_host(scale, "standardize", names, single, is_empty)
        return replace(self, point=point, scale=scale)

    def convention(self, rows: Signature) -> Convention:
        given, is_real = self.checked(rows), rows.parts == 1
        point, scale = given.point, given.scale
        if point is not None:
            point = (point if is_real else interleaved(point + 0j))[..., None, :]
        if scale is not None:
            scale = (scale if is_real else twice(scale))[..., None, :]
        flags = bool(self.center), bool(self.standardize)
        return Convention(*flags, float(self.correction), self.weight_kind, point, scale)

    def for_gradients(self, x: Array) -> "Options":
        library = library_of(x)
        is_single = library.float_for(x.dtype) == library.xp.float32
        tol = _TOL_FOR_GRADIENTS if is_single and self.tol is None else self.tol
        return replace(self, tol=tol, mixes_ties=True)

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


def stream_options(n_components: int | float | None, options: FitOptions) -> Options:
    for name, remedy in _IN_PLACE_OF.items():
        if name in options:
            raise TypeError(f"A fit of batches takes no argument {name!r}. {remedy}")
    return Options.of(n_components, **options)
