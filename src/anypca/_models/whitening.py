"""The factors by which a model multiplies its scores."""

import math
from typing import Any, Literal, TypeAlias

import numpy as np

from anypca._backend import Array, Library, Square
from anypca._inputs.arguments import check_flag

Whiten: TypeAlias = bool | Literal["zca"]


def check_whiten(value: Any) -> Whiten:
    if not isinstance(value, str):
        return check_flag(value, "whiten")
    if value != "zca":
        raise TypeError(f'whiten must be True or False, or "zca", but is {value!r}.')
    return "zca"


def whitening_factors(
    xp: Any, variances: Array, live: Array, power: float, eps: float
) -> tuple[Array, Array]:
    """(λ + eps)^−power, and the factor that undoes it. Both are 0 where that would divide by 0.

    `live` says which variances are not null.
    """
    if power == 0:
        return xp.ones_like(variances), xp.ones_like(variances)
    if eps:
        variances = variances + eps
        live = variances > 0  # an eps below the range of the dtype adds nothing
    colouring = xp.where(live, variances, 1.0) ** power
    return xp.where(live, 1 / colouring, 0.0), xp.where(live, colouring, 0.0)


def tie_mixing(
    xp: Any, coupling: Square, variances: Array, live: Array, power: float, eps: float
) -> Square:
    """Zeros N, such that whitening along (I + N)·V has the right derivative where variances tie.

    The `coupling` between two variances changes the function f of the covariance matrix by their
    divided difference of f. For a power p of a and b, that is the geometric mean of both slopes
    times sinh(p·t) / (p·sinh t), with t = log √(a/b). In this form nothing cancels near a tie.
    """
    roots, _ = whitening_factors(xp, variances, live, (1 + power) / 2, eps)  # of the slopes over −p
    _, colouring = whitening_factors(xp, variances, live, power, eps)
    logarithms = xp.log(xp.where(roots > 0, variances + eps, 1.0))[..., None] / 2
    t = logarithms - logarithms.mT
    ratios = xp.where(t == 0, power, xp.sinh(power * t) / xp.sinh(xp.where(t == 0, 1.0, t)))
    return (-roots * colouring)[..., None] * (coupling * ratios) * roots[..., None, :]


def check_range(library: Library, variances: Array, live: Array, power: float, eps: float) -> None:
    """Refuse factors that overflow. A square root of a variance cannot, so nothing is read then."""
    xp, limits = library.xp, library.xp.finfo(variances.dtype)
    is_safe = power <= 0.5 and eps < float(limits.max) / 2
    if is_safe or library.is_traced(variances):
        return
    with np.errstate(over="ignore", divide="ignore"):  # what leaves the range is refused below
        logarithms = power * xp.log(variances + eps if eps else xp.where(live, variances, 1.0))
    if xp.any(abs(logarithms) > -math.log(limits.smallest_normal)):
        raise ValueError(
            f"With power={power:g} and eps={eps:g}, (λ + eps)**power is outside the range of "
            f"float{limits.bits}. Lower the power, or rescale the data and fit again."
        )
