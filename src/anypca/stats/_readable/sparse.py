"""Sparse unit vectors whose scores have as much adjusted variance as can be found.

A component's adjusted variance is what is left of it after regressing its scores on the earlier
ones (Zou, Hastie and Tibshirani, 2006). The covariance matrix is `root.T @ root`, and is never
formed, as wide data have a root of few rows. Vectors are rows.
"""

from collections.abc import Sequence

import numpy as np

from anypca._backend import HostArray
from anypca._inputs.arguments import whole_number
from anypca._linalg import HOST
from anypca._linalg.memory import require_memory
from anypca._linalg.workers import spans
from anypca._models.model import PCAModel
from anypca.stats._checks import check_complete, check_single
from anypca.stats._host import covariance_root, nonzero_variances, on_host
from anypca.stats._readable.result import ReadableComponents, signs_of
from anypca.stats._readable.rotations import varimax_sweeps

_BYTES_PER_ENTRY = 5 * 8  # of the model's components: the root, and its deflated copies
_ROUGH_SWEEPS = 20  # of varimax, for a start
_MOST_SCREENED = 2**28  # covariances, so that up to 16,384 variables each one may be a start
_SCREENED_AT_ONCE = 128  # variables
_STARTS = 16
_MOST_STEPS, _SETTLED = 300, 1e-7  # the least relative gain for which another step is taken
_SHORTEST_STEP, _LONGEST_STEP = 1e-4, 4
_DEPENDENT = 1e-10  # adjusted variance, as a share of the largest, that is only rounding


def sparse_loadings(
    model: PCAModel, n_components: int, nonzero: int | Sequence[int] = 8
) -> ReadableComponents:
    """Components that each use only a few variables, and explain as much variance as they can.

    The search is deterministic, and ends at a local maximum of the sum of the adjusted variances.

    Args:
        model: A model with all of its components.
        n_components: How many to find.
        nonzero: How many variables each component uses: one count for all, or a count for each.

    Example:
        >>> import anypca
        >>> model = anypca.from_covariance([[5, 4, 1], [4, 5, 1], [1, 1, 2]])
        >>> anypca.stats.sparse_loadings(model, 2, nonzero=[2, 1])
        Sparse loadings, with adjusted shares of 75.0%, 14.8%
              SPC1    SPC2  communality
        x0  0.7071  0.0000       0.9000
        x1  0.7071  0.0000       0.9000
        x2  0.0000  1.0000       1.0000
    """
    check_single(model, "sparse_loadings")
    check_complete(model, "sparse_loadings")
    counts, d = _counts(model, n_components, nonzero), model.n_features
    needed, task = _BYTES_PER_ENTRY * model.n_components * d, f"sparse_loadings of {d} variables"
    require_memory(HOST, needed, task, "Use varimax.")
    root, total = covariance_root(model), on_host(model.total_variance)
    vectors = _search(root / np.sqrt(total), counts)
    vectors = vectors * signs_of(vectors.T)[:, None] + 0.0  # which turns −0 into 0
    return ReadableComponents._of(
        model,
        "sparse",
        root @ vectors.T,
        components=vectors,
        loadings=vectors.T.copy(),
        explained_variance=_adjusted_variances(root, vectors),
        total_variance=total,
        rotation=None,
    )


def _counts(model: PCAModel, k: int, nonzero: int | Sequence[int]) -> HostArray:
    if whole_number(k, "n_components", least=1) > model.rank:
        raise ValueError(
            f"n_components is {k}, but the data have rank {model.rank}. Ask for fewer."
        )
    given = nonzero if np.iterable(nonzero) else [nonzero] * k
    counts = np.array([whole_number(count, "nonzero", least=1) for count in given])
    if len(counts) != k:
        raise ValueError(f"nonzero needs one count, or {k}, but has {len(counts)}.")
    if counts.max() > (most := len(nonzero_variances(model))):
        raise ValueError(f"nonzero asks for {counts.max()} variables, but only {most} vary.")
    return counts


def _adjusted_variances(root: HostArray, vectors: HostArray) -> HostArray:
    return np.diagonal(np.linalg.qr(root @ vectors.T, mode="r")) ** 2


def _search(root: HostArray, counts: HostArray) -> HostArray:
    """The best of three local maxima, each of which is the highest on some real tables."""
    principal = _truncated(root[: len(counts)], root.shape[1])
    rotated = varimax_sweeps(principal.T, _ROUGH_SWEEPS)[0].T @ principal
    rotated = rotated[np.argsort(-np.sum((rotated @ root.T) ** 2, axis=1), kind="stable")]
    starts = _one_by_one(root, counts), _truncated(rotated, counts), _truncated(principal, counts)
    found = [_ascend(root, start, counts) for start in starts]
    return max(found, key=lambda vectors: _adjusted_variances(root, vectors).sum())


def _truncated(vectors: HostArray, counts: HostArray | int) -> HostArray:
    """Each vector with only so many of its largest entries, and of length 1."""
    order = np.argsort(-abs(vectors), axis=1, kind="stable")
    kept = np.zeros(vectors.shape, bool)
    np.put_along_axis(kept, order, np.arange(vectors.shape[1]) < np.reshape(counts, (-1, 1)), 1)
    vectors = np.where(kept, vectors, 0)
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, 1)


def _one_by_one(root: HostArray, counts: HostArray) -> HostArray:
    """Each vector is the best for what the scores of the earlier ones leave unexplained."""
    vectors = []
    for count in counts:
        vectors.append(_best_vector(root, count))
        scores = root @ vectors[-1]
        root = root - np.outer(scores, scores @ root / (scores @ scores))
    return np.array(vectors)


def _best_vector(root: HostArray, count: int) -> HostArray:
    """Truncated power iteration (Yuan and Zhang, 2013), started from single variables."""
    scores, total = root.T[_promising(root, count)], 0.0
    for _ in range(_MOST_STEPS):
        vectors = _truncated(scores @ root, count)
        scores = vectors @ root.T
        variances = np.sum(scores**2, axis=1)
        before, total = total, variances.sum()
        if total - before <= _SETTLED * total:
            break
    return vectors[np.argmax(variances)]


def _promising(root: HostArray, count: int) -> HostArray:
    """The variables that explain the most variance of `count` variables, themselves included."""
    variances = np.vecdot(root.T, root.T)
    most = min(_MOST_SCREENED // len(variances), int(np.count_nonzero(variances)))
    tried = np.argsort(-variances, kind="stable")[:most]
    coarse, explained = root.astype(np.float32), []  # which is precise enough for a choice
    for span in spans(most, _SCREENED_AT_ONCE):
        squares = (coarse.T[tried[span]] @ coarse) ** 2
        explained.append(np.partition(squares, -count)[:, -count:].sum(axis=1))
    return tried[np.argsort(-np.concat(explained) / variances[tried], kind="stable")[:_STARTS]]


def _ascend(root: HostArray, vectors: HostArray, counts: HostArray) -> HostArray:
    """Truncated gradient ascent on the sum of the adjusted variances, in all vectors at once."""
    step = 1.0
    for _ in range(_MOST_STEPS):
        q, r = np.linalg.qr(root @ vectors.T)
        deviations = np.diagonal(r)[:, None]
        variances = deviations**2
        if variances.min() <= _DEPENDENT * variances.max():
            break
        gradient = np.linalg.solve(r, variances * (q.T @ root))
        gradient -= np.vecdot(gradient, vectors)[:, None] * vectors  # along the unit sphere
        while step >= _SHORTEST_STEP:
            moved = _truncated(vectors + step * gradient / variances, counts)
            if (gain := _adjusted_variances(root, moved).sum() / variances.sum() - 1) > 0:
                vectors, step = moved, min(2 * step, _LONGEST_STEP)
                break
            step /= 2
        if gain <= _SETTLED:
            break
    return vectors
