"""Ours and the peers, each as a function that returns (variances, components)."""

from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

import anypca
from measure import Entrant

Answer = tuple[Any, Any]


def of_model(model: anypca.PCAModel) -> Answer:
    return model.explained_variance, model.components


def of_estimator(estimator: Any) -> Answer:
    return estimator.explained_variance_, estimator.components_


def scikit_learn(x: Any, k: int | None, solver: str) -> Answer:
    from sklearn.decomposition import PCA

    extra = {"power_iteration_normalizer": "QR"} if torch.is_tensor(x) else {}
    return of_estimator(PCA(k, svd_solver=solver, random_state=0, **extra).fit(x))


def intelex(x: np.ndarray, k: int | None) -> Answer:
    from sklearnex.decomposition import PCA

    return of_estimator(PCA(k).fit(x))


def torch_lowrank(x: torch.Tensor, k: int, spare: int = 0, niter: int = 2) -> Answer:
    _, s, v = torch.pca_lowrank(x, k + spare, niter=niter)
    return s[..., :k] ** 2 / (x.shape[-2] - 1), v[..., :k].mT


def flashlib_pca(x: torch.Tensor, k: int, tol: float | None = None) -> Answer:
    import flashlib

    values, vectors = of_estimator(flashlib.PCA(k, tol=tol).fit(x))
    return values * (len(x) / (len(x) - 1)), vectors  # its divisor is n


def cuml_pca(x: torch.Tensor, k: int) -> Answer:
    import cuml
    import cupy

    return of_estimator(cuml.PCA(n_components=k, output_type="cupy").fit(cupy.from_dlpack(x)))


def faiss_pca(x: np.ndarray, k: int) -> Answer:
    import faiss

    (n, d), pca = x.shape, faiss.PCAMatrix(x.shape[1], k)
    pca.max_points_per_d = n  # by default it fits a sample of the rows
    pca.train(x)
    values = faiss.vector_to_array(pca.eigenvalues)[:k] / (n - 1)
    return values, faiss.vector_to_array(pca.A).reshape(k, d)


def by_hand(xp: Any, x: Any, k: int) -> Answer:
    """Centre, take the smaller Gram matrix, and decompose it."""
    n, d = x.shape[-2:]
    x = x - x.mean(-2)[..., None, :]
    values, vectors = xp.linalg.eigh(x.mT @ x if d <= n else x @ x.mT)
    values, vectors = xp.flip(values, (-1,))[..., :k], xp.flip(vectors, (-1,))[..., :k].mT
    if d > n:
        vectors = vectors @ x / abs(values[..., None]) ** 0.5
    return values / (n - 1), vectors


def field(x: np.ndarray, k: int | None, hopeless: bool = False) -> dict[str, Entrant]:
    """Every entrant. Those that take a minute run only if `hopeless` ones are wanted."""
    (n, d), tensor, count = x.shape, torch.from_numpy(x), k or min(x.shape)
    entrants = {
        "anypca": lambda: of_model(anypca.fit(x, k)),
        "anypca, torch tensor": lambda: of_model(anypca.fit(tensor, k)),
        "scikit-learn default": lambda: scikit_learn(x, k, "auto"),
    }
    applies = {
        "covariance_eigh": d <= 8192,
        "arpack": count < min(n, d),
        "randomized": count < min(n, d),
        "full": hopeless or k is None or n * d * min(n, d) < 1e10,
    }
    for solver in filter(applies.get, applies):
        entrants[f"scikit-learn {solver}"] = lambda solver=solver: scikit_learn(x, k, solver)
    # It exists only for x86. For all components it forms the covariance, however wide that is.
    if find_spec("sklearnex") and (k or applies["covariance_eigh"]):
        entrants["intelex"] = lambda: intelex(x, k)
    entrants["torch.pca_lowrank"] = lambda: torch_lowrank(tensor, count)
    if x.dtype == np.float32 and (hopeless or min(n, d) <= 2000):
        entrants["faiss"] = lambda: faiss_pca(x, count)
    entrants["by hand, NumPy"] = lambda: by_hand(np, x, count)
    return entrants
