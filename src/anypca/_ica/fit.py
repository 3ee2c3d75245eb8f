"""The front door of ICA: check, whiten, rotate, finish."""

from typing import Any, Literal, get_args

import numpy as np

from anypca._backend import NUMPY, Array, HostArray, convert, eager
from anypca._backend.caller import warn_caller
from anypca._ica.contrasts import CONTRASTS, ContrastName
from anypca._ica.model import ICAModel
from anypca._ica.rotation import FastIca
from anypca._ica.whitening import Whitened, whiten
from anypca._inputs.arguments import check_choice, real_number, whole_number
from anypca._inputs.checks import as_array
from anypca._inputs.dispatch import FeatureAxis, unpack
from anypca._pca.finish import signs
from anypca._pca.options import Options
from anypca._rows.local import LocalRows
from anypca._rows.opening import open_unbatched
from anypca._solve.contract import AccuracyWarning

Algorithm = Literal["parallel", "deflation"]


class ConvergenceWarning(AccuracyWarning):
    """An iteration reached its limit of steps before it settled."""


@eager
def fit_ica(
    x: Any,
    n_components: int | None = None,
    *,
    contrast: ContrastName = "logcosh",
    algorithm: Algorithm = "parallel",
    start: Array = None,
    feature_axis: FeatureAxis = None,
    feature_names: Any = None,
    tol: float = 1e-6,
    max_iter: int = 1000,
    seed: int = 0,
) -> ICAModel:
    """Find independent sources of which the columns of `x` are mixtures, by FastICA.

    Args:
        x: Rows, in any form that `fit` takes.
        n_components: The number of sources, which are sought among as many principal components.
            By default it is the rank of the centred data.
        contrast: `"logcosh"` suits most sources, `"exp"` resists outliers best, and `"cube"`, the
            kurtosis, is the fastest and suits sources with short tails.
        algorithm: `"parallel"` finds all sources at once, and `"deflation"` one after another.
        start: A k × k matrix, whose rows are first guesses in the whitened space.
        feature_axis: As for `fit`.
        feature_names: As for `fit`.
        tol: Stop when 1 − |cos| between each direction and its next step is at most this.
        max_iter: The most steps to take.
        seed: Seeds the start. No global generator is used.

    Raises:
        ValueError: `n_components` exceeds the rank of the centred data.

    Warns:
        ConvergenceWarning: The directions were still moving after `max_iter` steps.

    Example:
        >>> import anypca
        >>> sources = [[a, b] for a in (-1, 1) for b in (-1, 1)]
        >>> anypca.fit_ica([[3 * a + b, a + 2 * b] for a, b in sources]).mixing.round(2)
        array([[3., 1.],
               [1., 2.]])
    """
    check_choice(contrast, "contrast", CONTRASTS)
    check_choice(algorithm, "algorithm", get_args(Algorithm))
    tol, max_iter = real_number(tol, "tol", below=1), whole_number(max_iter, "max_iter", least=1)
    if n_components is not None:
        whole_number(n_components, "n_components", least=1)
    seed = int(Options(seed=seed).seed)
    source = open_unbatched(unpack(x, feature_axis=feature_axis, feature_names=feature_names))
    with source.engine.working():
        search = FastIca(source.engine, CONTRASTS[contrast], tol, max_iter)
        model = unmix(source, whiten(source, n_components, seed), search, algorithm, start, seed)
    if not model.converged:
        warn_caller(
            f"FastICA did not converge in {max_iter} steps. Raise max_iter, or ask for fewer "
            "sources: two or more that are nearly Gaussian cannot be told apart.",
            ConvergenceWarning,
        )
    return model


def unmix(
    source: LocalRows, white: Whitened, search: FastIca, algorithm: str, start: Array, seed: int
) -> ICAModel:
    """Rotate whitened rows, and fix the order and the signs of the sources."""
    engine, xp, k = source.engine, source.engine.xp, white.rows.shape[1]
    rng = np.random.default_rng(seed)
    # NumPy draws the start, so that every library takes the same path.
    start = rng.standard_normal((k, k)) if start is None else _checked_start(start, k)
    rotation = search.rotation(white.rows, start, algorithm == "deflation", rng)
    dot, matrix = engine.products.dot, engine.from_numpy(rotation.matrix, engine.wide)
    patterns = dot(matrix, white.colouring)
    order = xp.argsort(-engine.products.row_norms(patterns)[:, 0])
    matrix = xp.take(matrix * signs(engine, patterns), order, axis=0)

    def export(array: Array) -> Array:
        return engine.export(engine.copy(array, source.dtype))

    return ICAModel(
        unmixing=export(dot(matrix, white.whitening)),
        mixing=export(dot(matrix, white.colouring).mT),
        whitening=export(white.whitening),
        mean=export(white.mean),
        feature_variance=export(white.variance),
        n_iter=rotation.n_iter,
        converged=rotation.change <= search.tol,
        n_samples=source.n_rows,
        feature_names=source.feature_names,
        feature_axis=source.feature_axis,
    )


def _checked_start(start: Array, k: int) -> HostArray:
    start = convert(as_array(start, "start"), NUMPY, np.float64)
    if start.shape != (k, k):
        raise ValueError(f"start needs the shape {(k, k)}, but has {start.shape}.")
    if not np.isfinite(start).all() or np.linalg.matrix_rank(start) < k:
        raise ValueError("The rows of start must be finite and linearly independent.")
    return start
