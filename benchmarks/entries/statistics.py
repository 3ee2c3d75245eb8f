"""`anypca.stats`, against the formulas as a user would type them. Those check nothing."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.linalg
import scipy.stats
from sklearn.covariance import MinCovDet
from sklearn.decomposition import PCA, SparsePCA
from statsmodels.multivariate.factor_rotation import rotate_factors

from anypca import PCAModel, fit_robust, stats
from cases import ALL, DENSE, IN_MEMORY, MODELS, Case, Entry, Limits, as_numpy, by_hand

STANDARDISED = Limits(options=("standardize",))
BROAD = Limits(broad=True)
TALL = Limits(features=500, tall=True, broad=True)
REFITTED = Limits(features=500, components=30, values=2e6, tall=True)

_DRAWS = 20  # of resamples or simulations, each of which costs the same


class Plain(NamedTuple):
    """A model as NumPy arrays."""

    mean: np.ndarray
    scale: np.ndarray | None
    axes: np.ndarray  # as columns
    variances: np.ndarray
    feature_variance: np.ndarray

    @classmethod
    def of(cls, model: PCAModel) -> "Plain":
        arrays = model.mean, model.scale, model.components.T, model.explained_variance
        plain = cls(*map(as_numpy, (*arrays, model.feature_variance)))
        return plain if model.standardize else plain._replace(scale=None)

    @classmethod
    def fit(cls, rows: np.ndarray, k: int | None) -> "Plain":
        mean, covariance = rows.mean(axis=0), np.cov(rows, rowvar=False, dtype=rows.dtype)
        variances, axes = np.linalg.eigh(covariance)
        return cls(mean, None, axes[:, ::-1][:, :k], variances[::-1][:k], np.diag(covariance))

    def centred(self, rows: np.ndarray) -> np.ndarray:
        return rows - self.mean if self.scale is None else (rows - self.mean) / self.scale

    def scores(self, rows: np.ndarray) -> np.ndarray:
        return self.centred(rows) @ self.axes

    def parts(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The whitened scores and the residuals."""
        scores = (rows := self.centred(rows)) @ self.axes
        return scores / np.sqrt(self.variances), rows - scores @ self.axes.T

    def distances(self, rows: np.ndarray) -> np.ndarray:
        return np.stack([(part**2).sum(axis=1) for part in self.parts(rows)], axis=1)

    def loadings(self) -> np.ndarray:
        return self.axes * np.sqrt(self.variances) / np.sqrt(self.feature_variance)[:, None]

    def shares(self) -> np.ndarray:
        return self.variances / self.feature_variance.sum()


def _plain(c: Case) -> Plain:
    return Plain.of(c.model)


def _plain_whole(c: Case) -> Plain:
    return Plain.of(c.whole)


def plain(c: Case) -> Plain:
    return c.once(_plain)


def of_whole(
    name: str, lines: Callable[[Plain, Case], Any], *arguments: Any, **options: Any
) -> Entry:
    """For a function that needs all components."""
    function = getattr(stats, name)
    return by_hand(
        f"stats.{name}",
        lambda c: function(c.whole, *arguments, **options),
        lambda c: lines(c.once(_plain_whole), c),
        limits=TALL,
    )


def of_rows(name: str, lines: Callable[[Plain, np.ndarray], Any]) -> Entry:
    function = getattr(stats, name)
    return by_hand(
        f"stats.{name}",
        lambda c: function(c.model, c.x),
        lambda c: lines(plain(c), c.array),
        ALL,
        STANDARDISED,
    )


def spe_limit(discarded: np.ndarray, level: float = 0.99) -> float:
    first, second = discarded.sum(), (discarded**2).sum()
    return second / first * scipy.stats.chi2.ppf(level, first**2 / second)


def component_errors(p: Plain, c: Case) -> np.ndarray:
    gaps = p.variances - p.variances[:, None] + np.diag(np.full(c.d, np.inf))
    return np.sqrt(p.axes**2 @ (np.outer(p.variances, p.variances) / gaps**2) / c.n)


def horn(p: Plain, c: Case) -> np.ndarray:
    rng, scale = np.random.default_rng(0), np.diag(p.feature_variance / (c.n - 1))
    draws = scipy.stats.wishart.rvs(c.n - 1, scale, _DRAWS, rng)
    return np.quantile(np.linalg.eigvalsh(draws), 0.95, axis=0)


def varimax(p: Plain, c: Case) -> Any:
    loadings = p.loadings().astype(float)
    return rotate_factors(loadings / np.linalg.norm(loadings, axis=1, keepdims=True), "varimax")


_ROTATED = Limits(features=2000, components=30, broad=True)
OF_A_MODEL = [
    Entry(
        "stats.varimax",
        lambda c: stats.varimax(c.model),
        {"statsmodels": lambda c: varimax(plain(c), c)},
        limits=_ROTATED,
    ),
    Entry(
        "stats.promax",
        lambda c: stats.promax(c.model),
        {"statsmodels' varimax": lambda c: varimax(plain(c), c)},
        limits=_ROTATED,
    ),
    Entry(
        "stats.sparse_loadings",
        lambda c: stats.sparse_loadings(c.whole, c.k, nonzero=max(c.d // 5, 2)),
        {"scikit-learn": lambda c: SparsePCA(c.k, max_iter=100).fit(c.array)},
        limits=Limits(components=8, values=3e5, tall=True, broad=True),
    ),
    Entry(
        "stats.principal_angles",
        lambda c: stats.principal_angles(c.model, c.model),
        {"SciPy": lambda c: scipy.linalg.subspace_angles(plain(c).axes, plain(c).axes)},
        limits=BROAD,
    ),
    of_whole("parallel_analysis", horn, n_draws=_DRAWS),
    of_whole("component_standard_errors", component_errors),
]


def cos2(p: Plain, rows: np.ndarray) -> np.ndarray:
    rows = p.centred(rows)
    return (rows @ p.axes) ** 2 / (rows**2).sum(axis=1, keepdims=True)


def extra(c: Case) -> np.ndarray:
    return np.random.default_rng(0).normal(size=(c.n, 3))


def correlations(c: Case) -> np.ndarray:
    standard = scipy.stats.zscore(c.once(extra)), scipy.stats.zscore(plain(c).scores(c.array))
    return standard[0].T @ standard[1] / c.n


def labels(c: Case) -> np.ndarray:
    """Small cases get a few categories, and large ones hundreds."""
    return np.arange(c.n) % round(c.n**0.5)


def categories(c: Case) -> Any:
    scores = pd.DataFrame(plain(c).scores(c.array))
    means, counts = scores.groupby(c.once(labels)).mean(), np.bincount(c.once(labels))[:, None]
    return means, means / np.sqrt(scores.var().to_numpy() * (c.n - counts) / counts / c.n)


def contributions(c: Case) -> Any:
    whitened, residuals = plain(c).parts(c.array)
    return (whitened @ plain(c).axes.T) ** 2, residuals**2


def rotated(c: Case) -> stats.Varimax:
    return stats.varimax(c.model)


def verdict(c: Case) -> stats.Scores:
    return c.monitor.score(c.x)


OF_ROWS = [
    of_rows("row_cos2", cos2),
    of_rows("row_contributions", lambda p, x: 100 * p.scores(x) ** 2 / (len(x) * p.variances)),
    of_rows("hotelling_t2", lambda p, x: (p.scores(x) ** 2 / p.variances).sum(axis=1)),
    by_hand(
        "stats.supplementary_variables",
        lambda c: stats.supplementary_variables(c.model, c.x, c.once(extra)),
        correlations,
    ),
    by_hand(
        "stats.supplementary_categories",
        lambda c: stats.supplementary_categories(c.model, c.x, c.once(labels)),
        categories,
    ),
    by_hand(
        "stats.Varimax.transform",
        lambda c: c.once(rotated).transform(c.x),
        lambda c: (
            plain(c).scores(c.array)
            / plain(c).variances ** 0.5
            @ as_numpy(c.once(rotated).rotation)
        ),
        limits=_ROTATED._replace(components=10),
    ),
    by_hand(
        "stats.Monitor.score",
        verdict,
        lambda c: (plain(c).distances(c.array) > (20, 20)).any(axis=1),
        ALL,
        STANDARDISED,
    ),
    by_hand(
        "stats.Monitor.contributions",
        lambda c: c.monitor.contributions(c.x),
        contributions,
        DENSE,
        STANDARDISED,
    ),
    by_hand(
        "stats.Monitor.calibrate",
        lambda c: c.monitor.calibrate(c.x, robust=False),
        lambda c: np.quantile(plain(c).distances(c.array), 0.995, axis=0),
    ),
]


def folds(c: Case, k: int) -> list[tuple[Plain, np.ndarray]]:
    """A model without each fifth of the rows, and that fifth."""
    rows, fold = c.array, np.arange(c.n) % 5
    return [(Plain.fit(rows[fold != i], k), rows[fold == i]) for i in range(5)]


def calibrated(c: Case) -> Any:
    held_out = np.concat([model.distances(rows) for model, rows in folds(c, c.k)])
    return Plain.fit(c.array, c.k), np.quantile(held_out, 0.995, axis=0)


def cross_validate(c: Case) -> np.ndarray:
    errors = np.zeros(c.k)
    for model, rows in folds(c, c.k):
        for k in range(1, c.k + 1):
            axes = model.axes[:, :k]
            residuals = model.centred(rows) - model.centred(rows) @ axes @ axes.T
            errors[k - 1] += ((residuals / (1 - (axes**2).sum(axis=1))) ** 2).sum()
    return errors


def drop_outliers(c: Case) -> Plain:
    rows = c.array
    for _ in range(10):
        whole, level = Plain.fit(rows, None), 1 - 0.01 / (2 * len(rows))
        model = whole._replace(axes=whole.axes[:, : c.k], variances=whole.variances[: c.k])
        limits = scipy.stats.chi2.ppf(level, c.k), spe_limit(whole.variances[c.k :], level)
        if (kept := (model.distances(rows) <= limits).all(axis=1)).all():
            break
        rows = rows[kept]
    return model


def bootstrap(c: Case) -> Any:
    rows, rng = c.array, np.random.default_rng(0)
    models = [PCA(c.k).fit(rows[rng.integers(c.n, size=c.n)]) for _ in range(_DRAWS)]
    return np.quantile([model.explained_variance_ for model in models], [0.025, 0.975], axis=0)


RESAMPLING = [
    by_hand("stats.monitor", lambda c: stats.monitor(c.x, c.k), calibrated, IN_MEMORY, REFITTED),
    by_hand(
        "stats.drop_outliers",
        lambda c: stats.drop_outliers(c.x, c.k),
        drop_outliers,
        MODELS,
        REFITTED,
    ),
    by_hand(
        "stats.cross_validate",
        lambda c: stats.cross_validate(c.x, c.k),
        cross_validate,
        limits=REFITTED._replace(components=6),
    ),
    Entry(
        "fit_robust",
        lambda c: fit_robust(c.x, c.k),
        {"scikit-learn's MinCovDet": lambda c: MinCovDet(random_state=0).fit(c.array)},
        limits=REFITTED._replace(features=60, components=10, values=3e5),
    ),
    Entry(
        "stats.bootstrap",
        lambda c: stats.bootstrap(c.x, c.k, n_resamples=_DRAWS),
        {"scikit-learn": bootstrap},
        limits=REFITTED._replace(values=1e6),
    ),
]
