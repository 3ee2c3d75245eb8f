"""Each method of the estimators, against the same call with the other import."""

from collections.abc import Callable
from functools import partial
from typing import Any

from sklearn import decomposition

import anypca.sklearn
from cases import Case, Entry, Limits
from entries import fits

_TABLES = ("array", "fortran", "unaligned", "pandas", "polars")
_METHODS: dict[str, Callable[[Any, Any, Any], Any]] = {
    "transform": lambda fitted, x, scores: fitted.transform(x),
    "inverse_transform": lambda fitted, x, scores: fitted.inverse_transform(scores),
    "score": lambda fitted, x, scores: fitted.score(x),
    "score_samples": lambda fitted, x, scores: fitted.score_samples(x),
    "get_covariance": lambda fitted, x, scores: fitted.get_covariance(),
    "get_precision": lambda fitted, x, scores: fitted.get_precision(),
}
_TAKING_ROWS = ("fit", "fit_transform", "partial_fit", "transform")
_INVERTING = ("score", "score_samples", "get_covariance", "get_precision")  # need a regular d × d


def entries(
    name: str,
    limits: Limits,
    options: Callable[[Case], dict[str, Any]] = lambda c: {},
    rows: Callable[[Case], Any] = lambda c: c.x,
    interfaces: tuple[str, ...] = _TABLES,
) -> list[Entry]:
    def fitting(module: Any, method: str, c: Case) -> Any:
        return getattr(getattr(module, name)(c.k, **options(c)), method)(c.once(rows))

    def prepare(module: Any, c: Case) -> tuple[Any, Any, Any]:
        fitted = fitting(module, "fit", c)
        return fitted, c.once(rows), fitted.transform(c.once(rows))

    def call(module: Any, method: str) -> Callable[[Case], Any]:
        if method not in _METHODS:
            return partial(fitting, module, method)
        prepared = partial(prepare, module)
        return lambda c: _METHODS[method](*c.once(prepared))

    return [
        Entry(
            f"sklearn.{name}.{method}",
            call(anypca.sklearn, method),
            {"scikit-learn": call(decomposition, method)},
            interfaces if method in _TAKING_ROWS else ("array",),
            limits._replace(features=1000, tall=True) if method in _INVERTING else limits,
        )
        for method in ("fit", "fit_transform", "partial_fit", *_METHODS)
        if hasattr(getattr(anypca.sklearn, name), method)
    ]


def _kernel(c: Case) -> dict[str, Any]:
    return {"kernel": "rbf", "gamma": c.once(fits.gamma), "fit_inverse_transform": True}


ESTIMATORS = [
    *entries("PCA", Limits(), interfaces=(*_TABLES, "sparse")),
    *entries(
        "TruncatedSVD",
        Limits(),
        lambda c: {"algorithm": "arpack"},
        interfaces=("array", "unaligned", "pandas", "sparse"),
    ),
    *entries("IncrementalPCA", Limits(features=1000, values=1e6)),
    *entries("KernelPCA", fits.KERNEL._replace(rows=1000), _kernel),
    *entries("FastICA", fits.ICA, lambda c: {"random_state": 0}, fits.sources),
]
