"""What kernel PCA asks of a card, counted on the stand-in."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import anypca
from backends import to_numpy
from kernel_reference import assert_columns_close, cloud
from stand_ins.card import Card, tf32

# The rows, the options, and the most waits.
FITS = {
    "dense": (100, {}, 3),
    "iterative": (5000, {}, 8),
    "poly": (100, {"kernel": "poly"}, 3),
    "landmarks": (2000, {"landmarks": 40}, 6),
    "fourier": (2000, {"fourier_features": 40}, 4),
    "linear": (2000, {"kernel": "linear"}, 3),
    "cosine": (2000, {"kernel": "cosine"}, 3),
}


def rows(n):
    return (
        np.random.default_rng(0).standard_normal((n, 24)) / np.arange(1, 25) ** 0.5 + 0.3
    ).astype("float32")


@pytest.mark.parametrize("name", FITS)
def test_waits_and_accuracy_under_tf32(name):
    n, options, most_waits = FITS[name]
    x = rows(n)
    expected = anypca.fit_kernel(x.astype(float), 3, **options)
    with Card("RTX 4090") as card, tf32():
        on_card = torch.from_numpy(x).cuda()
        with card.trace() as fit:
            model = anypca.fit_kernel(on_card, 3, **options)
        model.transform(on_card[:1])  # the first call prepares the kernel
        with card.trace() as transform:
            scores = model.transform(on_card)
        assert_allclose(to_numpy(model.eigenvalues), expected.eigenvalues, rtol=1e-5)
        assert_columns_close(scores, expected.transform(x), 1e-4)
    assert fit.waits <= most_waits
    assert transform.waits == 0
    assert not model.widened
    assert not transform.operations["float64"]
    # A product that reads the rows has their width on one side.
    of_rows = [
        p for p in fit.products if {p.inner, p.columns} & {24, 26} and p.largest_operand >= x.size
    ]
    assert "float64" not in {product.precision for product in of_rows} or name == "iterative"


def test_a_precomputed_kernel_under_tf32():
    x = rows(100)
    matrix = x @ x.T
    expected = np.linalg.svd(x - x.mean(axis=0, dtype=float), compute_uv=False)[:3] ** 2
    with Card() as card, tf32():
        on_card = torch.from_numpy(matrix).cuda()
        with card.trace() as fit:
            model = anypca.fit_kernel(on_card, 3, kernel="precomputed")
        assert_allclose(to_numpy(model.eigenvalues), expected, rtol=1e-5)
    assert fit.waits <= 3


@pytest.mark.parametrize("options", [{}, {"landmarks": 20}], ids=["exact", "landmarks"])
def test_values_that_are_no_numbers_are_named_though_no_solver_waits_for_them(options):
    with Card():
        x = torch.from_numpy(cloud(40)).cuda()
        with pytest.raises(ValueError, match="fractional degree"):
            anypca.fit_kernel(x, 2, kernel="poly", degree=0.5, coef0=-1, **options)


def test_no_matrix_is_decomposed_that_is_too_wide_for_the_card(monkeypatch):
    monkeypatch.setattr("anypca._linalg.cuda.WIDEST_EIGH", 500)
    x = rows(600)
    expected = anypca.fit_kernel(x, 3).eigenvalues
    with Card():
        on_card = torch.from_numpy(x).cuda()
        model = anypca.fit_kernel(on_card, 3)
        assert model.diagnostics.solver == "krylov"
        assert_allclose(to_numpy(model.eigenvalues), expected, rtol=1e-4)
        assert anypca.fit_kernel(on_card, 3, fourier_features=520).rank == 3
        with pytest.raises(ValueError, match="at most 500 landmarks"):
            anypca.fit_kernel(on_card, 3, landmarks=520)
