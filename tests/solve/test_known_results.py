"""Textbook examples with published answers."""

import numpy as np
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris

import anypca
from backends import to_numpy

# From R 4.2.2's prcomp, with each axis signed by its largest entry.
IRIS = {
    False: (
        [2.0562688798, 0.49261622784, 0.27965961461, 0.15438618129],
        [0.36138659179, -0.08452251406, 0.85667060595, 0.35828919715],
        [-2.68412562597, 0.31939724659, -0.02791482759, 0.00226243707],
    ),
    True: (
        [1.70836114933, 0.95604940849, 0.38308860016, 0.14392649662],
        [0.52106591467, -0.26934744251, 0.5804130958, 0.56485653578],
        [-2.25714117565, 0.47842383212, 0.12727962371, -0.02408750846],
    ),
}


def test_iris_agrees_with_r(lib):
    x = lib(load_iris().data)
    for standardize, (deviations, axis, scores) in IRIS.items():
        for solver in ("auto", "covariance", "gram", "svd", "krylov"):
            model = anypca.fit(x, standardize=standardize, solver=solver)
            atol = lib.tolerance(1e-9, 2e-5)
            assert_allclose(to_numpy(model.explained_variance) ** 0.5, deviations, atol=atol)
            assert_allclose(to_numpy(model.components)[0], axis, atol=atol)
            assert_allclose(to_numpy(model.transform(x))[0], scores, atol=atol)


def test_a_spring_filmed_by_three_cameras(lib):
    """Shlens (2014), A tutorial on principal component analysis: ten minutes at 120 Hz."""
    rng = np.random.default_rng(0)
    position = np.cos(2 * np.pi * 0.7 * np.arange(72_000) / 120)
    views = np.concat([np.linalg.qr(rng.standard_normal((3, 2)))[0][0] for _ in range(3)])
    x = lib(320 + 100 * position[:, None] * views + 2 * rng.standard_normal((72_000, 6)))
    model = anypca.fit(x)
    assert to_numpy(model.explained_variance_ratio)[0] > 0.99
    assert abs(to_numpy(model.components)[0] @ views) / np.linalg.norm(views) > 1 - 1e-6
    assert abs(np.corrcoef(to_numpy(model.transform(x))[:, 0], position)[0, 1]) > 0.999
    assert anypca.fit(x, 0.95).n_components == 1


def test_equicorrelation(lib):
    p, rho = 6, 0.4
    model = anypca.from_covariance(lib((1 - rho) * np.eye(p) + rho))
    expected = [1 + (p - 1) * rho] + [1 - rho] * (p - 1)
    assert_allclose(to_numpy(model.explained_variance), expected, rtol=lib.tolerance())
    assert_allclose(to_numpy(model.components)[0], p**-0.5, rtol=lib.tolerance())
