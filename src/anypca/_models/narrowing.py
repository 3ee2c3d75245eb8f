"""What a float32 copy of a float64 model can still hold."""

from anypca._backend import Array, Library
from anypca._solve.contract import Contract, null_level


def still_resolved(variances: Array, live: Array, eps: float) -> Array:
    """Which of the `live` components are not null in a float that has this ε."""
    return (variances > null_level(variances[..., :1], eps)) & live


def refuse_to_vanish(library: Library, scale: Array, variances: Array, live: Array) -> None:
    """Scores are divided by these scales and variances, which have to keep enough digits."""
    limits = library.xp.finfo(library.xp.float32)
    eps = float(limits.eps)
    least = float(limits.smallest_normal) * eps / Contract.of(eps).deviation
    for name, lost in {
        "scale": scale < least,
        "explained_variance": still_resolved(variances, live, eps) & (variances < least),
    }.items():
        if library.xp.any(lost):
            raise ValueError(f"{name} is too small for float32. Rescale the data, and fit again.")
