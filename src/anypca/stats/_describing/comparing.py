"""Comparing models: the angles between their spans, and how many dimensions each one fills."""

from typing import Literal

import numpy as np

from anypca._backend import Array, HostArray
from anypca._inputs.arguments import check_choice
from anypca._inputs.names import in_member
from anypca._linalg import HOST
from anypca._linalg.orthonormal import cholesky_qr
from anypca._models.components import feature_order
from anypca._models.model import PCAModel
from anypca.stats._checks import check_complete, check_model
from anypca.stats._host import on_device, on_host


def principal_angles(a: PCAModel, b: PCAModel) -> Array:
    """The angles between the spans of two models' components, in radians and ascending order.

    There are as many as the smaller span has dimensions. Null components are left out, and named
    features are matched by name. Batches broadcast. Small angles keep their digits, as they are
    found from their sines (Björck and Golub, 1973).

    Example:
        >>> import anypca
        >>> from anypca import stats
        >>> flat, slanted = anypca.fit([[0, 0], [1, 0]], 1), anypca.fit([[0, 0], [1, 1]], 1)
        >>> stats.principal_angles(flat, slanted).round(4)
        array([0.7854])
    """
    ours, theirs = _live_components(a), _live_components(b)
    sizes = zip(a.batch_shape[::-1], b.batch_shape[::-1], strict=False)
    if a.n_features != b.n_features or any(i != j and 1 not in (i, j) for i, j in sizes):
        raise ValueError(
            f"Components of the shapes {ours.shape} and {theirs.shape} cannot be compared: the "
            "features must be the same, and the batches must broadcast."
        )
    theirs = theirs[..., feature_order(a, b)]
    # Components of float32 are orthonormal only to its precision.
    bases = (cholesky_qr(HOST, components).mT for components in (ours, theirs))
    small, large = sorted(bases, key=lambda q: q.shape[-1])
    overlap = large.mT @ small
    cosines = np.linalg.svdvals(overlap)
    sines = np.linalg.svdvals(small - large @ overlap)[..., ::-1]
    return on_device(a, np.arctan2(sines, cosines))


def _live_components(model: PCAModel) -> HostArray:
    check_model(model, "principal_angles")
    ranks = on_host(model.rank).astype(int)
    if ranks.min() < ranks.max():
        raise ValueError(
            f"There are only {ranks.min()} components with variance"
            f"{in_member(ranks == ranks.min(), model.groups)}, and {ranks.max()} in another. "
            "Truncate the batch, or compare its members one by one."
        )
    return on_host(model.components)[..., : ranks.min(), :]


def participation_ratio(model: PCAModel) -> Array:
    """(Σλ)² / Σλ², which is m where m directions share the variance equally.

    It needs a model with all components. A batch gives a value for each member.
    """
    shares, xp = _shares(model, "participation_ratio", 1.0), model._library.xp
    concentration = xp.sum(shares * shares, axis=-1)
    return xp.where(concentration > 0, 1 / xp.where(concentration > 0, concentration, 1.0), 0.0)


def effective_rank(
    model: PCAModel, of: Literal["variances", "singular_values"] = "variances"
) -> Array:
    """exp(−Σ p·log p), for each component's share p (Roy and Vetterli, 2007).

    It needs a model with all components. A batch gives a value for each member.

    Args:
        model: A fitted model.
        of: What is shared. The variances give the effective rank of the covariance matrix. The
            singular values give that of the data matrix, which is never smaller.
    """
    check_choice(of, "of", ("variances", "singular_values"))
    shares = _shares(model, "effective_rank", 1.0 if of == "variances" else 0.5)
    xp = model._library.xp
    entropy = -xp.sum(shares * xp.log(xp.where(shares > 0, shares, 1.0)), axis=-1)
    return xp.where(shares[..., 0] > 0, xp.exp(entropy), 0.0)


def _shares(model: PCAModel, what: str, power: float) -> Array:
    """Those of this power of the variances. They keep the gradients of a differentiable fit."""
    check_model(model, what)
    check_complete(model, what)
    xp, live = model._library.xp, model._live()
    sizes = xp.where(live, xp.where(live, model.explained_variance_ratio, 1.0) ** power, 0.0)
    total = xp.sum(sizes, axis=-1, keepdims=True)
    return sizes / xp.where(total > 0, total, 1.0)
