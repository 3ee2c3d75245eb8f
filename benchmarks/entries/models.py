"""The methods of fitted models."""

from functools import partial
from typing import Any

import numpy as np
import torch

import anypca
import anypca.torch
from cases import ALL, DENSE, IN_MEMORY, TENSORS, Case, Entry, Limits, as_numpy, by_hand
from entries import fits
from entries.fits import ica_estimator, ica_model, kernel_estimator, kernel_model, sources

SCALED = Limits(options=("standardize", "whiten"))
EPS = 1e-3  # so that rows of a low rank have distances too


def centred(c: Case) -> Any:
    rows = c.native - c.model.mean
    return rows / c.model.scale if c.model.standardize else rows


def scores(c: Case) -> Any:
    scores = centred(c) @ c.model.components.T
    return scores / c.model.explained_variance**0.5 if c.model.whiten else scores


def rows_of(c: Case, scores: Any) -> Any:
    scores = scores * c.model.explained_variance**0.5 if c.model.whiten else scores
    rows = scores @ c.model.components
    return (rows * c.model.scale if c.model.standardize else rows) + c.model.mean


def residuals(c: Case) -> Any:
    rows = centred(c)
    return rows - rows @ c.model.components.T @ c.model.components


def distances(c: Case) -> Any:
    model, rows = c.model, centred(c)
    along = rows @ model.components.T
    outside = ((rows - along @ model.components) ** 2).sum(1) / (model.noise_variance + EPS)
    return (along**2 / (model.explained_variance + EPS)).sum(1) + outside


def log_densities(c: Case) -> Any:
    along, outside = as_numpy(c.model.explained_variance), float(c.model.noise_variance)
    volume = np.log(along + EPS).sum() + (c.d - c.k) * np.log(outside + EPS)
    return (distances(c) + float(volume + c.d * np.log(2 * np.pi))) / -2


def held_scores(c: Case) -> Any:
    return c.hold(as_numpy(c.scores))


ROWS = [
    by_hand("PCAModel.transform", lambda c: c.model.transform(c.x), scores, ALL, SCALED, cases=2),
    by_hand(
        "PCAModel.inverse_transform",
        lambda c: c.model.inverse_transform(c.once(held_scores)),
        lambda c: rows_of(c, c.scores),
        ("array", "fortran", "strided", "unaligned", *TENSORS),
        SCALED,
    ),
    by_hand(
        "PCAModel.project",
        lambda c: c.model.project(c.x),
        lambda c: rows_of(c, scores(c)),
        ALL,
        SCALED,
    ),
    by_hand(
        "PCAModel.remove",
        lambda c: c.model.remove(c.x),
        lambda c: c.native - scores(c) @ c.model.components,
        ALL,
    ),
    by_hand(
        "PCAModel.reconstruction_error",
        lambda c: c.model.reconstruction_error(c.x),
        lambda c: (residuals(c) ** 2).sum(1),
        ALL,
        SCALED,
    ),
    by_hand(
        "PCAModel.mahalanobis", lambda c: c.model.mahalanobis(c.x, EPS), distances, ALL, SCALED
    ),
    by_hand(
        "PCAModel.log_likelihood", lambda c: c.model.log_likelihood(c.x, EPS), log_densities, ALL
    ),
]


def kernel_scores(c: Case) -> np.ndarray:
    return c.once(kernel_model).transform(c.native)[:100]


def ica_scores(c: Case) -> Any:
    return c.once(ica_model).transform(c.native)


_invertible = partial(kernel_estimator, fit_inverse_transform=True, eigen_solver="arpack")
NONLINEAR = [
    Entry(
        "KernelModel.transform",
        lambda c: c.once(kernel_model).transform(c.x),
        {"scikit-learn": lambda c: c.once(_invertible).transform(c.array)},
        IN_MEMORY,
        fits.KERNEL,
    ),
    Entry(
        "KernelModel.inverse_transform",
        lambda c: c.once(kernel_model).inverse_transform(c.once(kernel_scores)),
        {
            "scikit-learn": lambda c: c.once(_invertible).inverse_transform(
                as_numpy(c.once(kernel_scores))
            )
        },
        ("array", "tensor"),
        fits.KERNEL,
    ),
    Entry(
        "ICAModel.transform",
        lambda c: c.once(ica_model).transform(c.once(sources)),
        {"scikit-learn": lambda c: c.once(ica_estimator).transform(as_numpy(c.once(sources)))},
        DENSE,
        fits.ICA,
    ),
    Entry(
        "ICAModel.inverse_transform",
        lambda c: c.once(ica_model).inverse_transform(c.once(ica_scores)),
        {
            "scikit-learn": lambda c: c.once(ica_estimator).inverse_transform(
                as_numpy(c.once(ica_scores))
            )
        },
        ("array", "tensor"),
        fits.ICA,
    ),
]


def imputed(c: Case) -> np.ndarray:
    """The mean of probabilistic PCA given the other cells, with a k × k system for each row."""
    model, rows = c.model, as_numpy(c.gappy)
    mean, noise = as_numpy(model.mean), float(model.noise_variance)
    loadings = as_numpy(model.components).T * np.sqrt(
        abs(as_numpy(model.explained_variance) - noise)
    )
    seen = ~np.isnan(rows)
    products = (loadings[:, :, None] * loadings[:, None, :]).reshape(c.d, -1)
    systems = (seen @ products).reshape(c.n, c.k, c.k) + noise * np.eye(c.k)
    latent = np.linalg.solve(systems, (np.where(seen, rows - mean, 0) @ loadings)[..., None])
    return np.where(seen, rows, latent[..., 0] @ loadings.T + mean)


_GAPPY = fits.GAPPY._replace(values=2e6, components=20)
MISSING = [
    by_hand("PCAModel.impute", lambda c: c.model.impute(c.gappy), imputed, DENSE, _GAPPY),
    by_hand(
        'PCAModel.transform, missing="estimate"',
        lambda c: c.model.transform(c.gappy, missing="estimate"),
        lambda c: (imputed(c) - as_numpy(c.model.mean)) @ as_numpy(c.model.components).T,
        limits=_GAPPY,
    ),
]


def module(c: Case) -> torch.nn.Module:
    return anypca.torch.PCAModule.from_model(c.model)


TORCH = [
    by_hand("torch.PCAModule.forward", lambda c: c.once(module)(c.x), scores, TENSORS, SCALED),
    by_hand(
        "torch.PCAModule.inverse_transform",
        lambda c: c.once(module).inverse_transform(c.scores),
        lambda c: rows_of(c, c.scores),
        ("tensor",),
        SCALED,
    ),
]
