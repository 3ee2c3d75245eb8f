"""`anypca.svd`, against LAPACK's in float64."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import anypca
from contract import SPECTRA, svd_excess, to_numpy, with_spectrum


def assert_svd(result, x):
    errors = svd_excess(result, x)
    assert all(error <= 1 for error in errors.values()), errors


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", SPECTRA)
def test_the_contract_holds_for_both_factors(kind, dtype):
    for n, d, k in [(300, 40, 40), (40, 300, 40), (30, 30, 30), (200, 150, 12)]:
        x = with_spectrum(n, d, kind).astype(dtype)
        assert_svd(anypca.svd(x, k), x)


@pytest.mark.parametrize("shape", [(60, 12), (12, 60)], ids=str)
def test_a_batch_of_any_library(lib, shape):
    matrices = [with_spectrum(*shape, kind) for kind in ("harmonic", "graded", "deficient")]
    x = lib(np.reshape([*matrices, np.zeros(shape)], (2, 2, *shape)), np.float32)
    result = anypca.svd(x, 8)
    assert all(lib.owns(array) and array.dtype == x.dtype for array in result)
    assert [a.shape[2:] for a in result] == [(shape[0], 8), (8,), (8, shape[1])]
    for index in np.ndindex(2, 2):
        assert_svd([to_numpy(array)[index] for array in result], to_numpy(x)[index])


@pytest.mark.parametrize("shape", [(90, 30), (30, 90)], ids=str)
def test_signs_are_those_of_a_fit_and_sparse_input_agrees(shape):
    x = scipy.sparse.random_array(shape, density=0.2, rng=0, format="csr")
    dense, sparse = anypca.svd(x.toarray(), 5), anypca.svd(x, 5)
    assert_svd(sparse, x.toarray())
    assert_allclose(dense.Vh, anypca.fit(x, 5, center=False).components, atol=1e-9)
    assert_allclose(dense.U, sparse.U, atol=1e-9)


def test_values_whose_squares_leave_the_range(lib):
    rows = with_spectrum(12, 20, "harmonic")
    x = lib([rows * 1e-30, rows, rows * 1e30], np.float32)
    together = [to_numpy(array) for array in anypca.svd(x, 4)]
    for i in range(3):
        assert_svd([array[i] for array in together], x[i, ...])
        assert_svd(anypca.svd(x[i, ...], 4), x[i, ...])


def test_a_single_row_and_whole_numbers():
    u, s, vh = anypca.svd([[3, -4]], 1)
    assert_array_equal(u, [[-1]])
    assert_allclose(s * vh, [[-3, 4]])


def test_bad_input():
    x = np.ones((3, 5))
    with pytest.raises(ValueError, match="at most 3"):
        anypca.svd(x, 4)
    with pytest.raises(TypeError, match="k must be a whole number"):
        anypca.svd(x, 1.5)
    with pytest.raises(ValueError, match="needs a matrix"):
        anypca.svd(x[0], 1)
    x[1, 4] = np.nan
    with pytest.raises(ValueError, match="NaN at row 1, column 4"):
        anypca.svd(x, 1)


@pytest.mark.parametrize("shape", [(7, 4), (4, 7), (2, 5, 5)], ids=str)
def test_gradients(torch_lib, shape):
    import torch

    x = torch_lib(np.random.default_rng(0).standard_normal(shape)).requires_grad_()
    assert torch.autograd.gradcheck(
        lambda x: anypca.svd(x, 3, differentiable=True), x, fast_mode=True
    )
    assert not any(array.requires_grad for array in anypca.svd(x, 3))


def test_the_gradient_of_the_approximation_where_values_tie(torch_lib):
    import torch

    def approximation(x):
        u, s, vh = anypca.svd(x, 2, differentiable=True)
        return u * s @ vh

    x = torch_lib(np.eye(5, 4) * [2, 2, 1, 1]).requires_grad_()
    assert torch.autograd.gradcheck(approximation, x, fast_mode=True)


def test_half_precision_in_torchs_modes(torch_lib):
    import torch

    x = torch_lib(with_spectrum(20, 50, "harmonic")).bfloat16()
    with torch.inference_mode(), torch.autocast(x.device.type, torch.bfloat16):
        result = anypca.svd(x, 5)
    assert all(array.dtype == torch.float32 and not array.is_inference() for array in result)
    assert_svd(result, x)


def test_budgets_on_a_card():
    import torch

    from stand_ins.card import Card, tf32

    x = torch.from_numpy(with_spectrum(1369, 384, "harmonic")).float()
    with Card("RTX 4090") as card, tf32(True):
        there = x.cuda()
        with card.trace() as trace:
            result = anypca.svd(there, 8)
        assert_svd(result, x)
    assert trace.launches <= 130
    assert trace.waits <= 4
    assert trace.operations["float64"] < x.numel() * 384
