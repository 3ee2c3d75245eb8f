"""torch's arithmetic on devices and in modes that the `torch-card` backend does not stand for."""

import pytest
import torch
from numpy.testing import assert_allclose

import anypca
from anypca._linalg import tensor_cores
from contract import assert_contract, to_numpy, with_spectrum
from stand_ins.card import Card

ROWS = (with_spectrum(900, 200, "harmonic") + 3).astype("float32")
SOLVERS = ["auto", "covariance", "gram", "svd", "krylov"]


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_device_without_float64_as_apples(solver, monkeypatch):
    monkeypatch.setattr("anypca._backend.torch.TorchLibrary._widest_float", lambda _: torch.float32)
    with Card() as card, card.trace() as trace:
        assert_contract(anypca.fit(torch.from_numpy(ROWS).cuda(), 3, solver=solver), ROWS)
    assert "float64" not in trace.operations


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_device_that_is_not_cuda(solver, monkeypatch):
    monkeypatch.setattr("anypca._linalg.torch.HOST_DEVICES", set())
    assert_contract(anypca.fit(torch.from_numpy(ROWS), 3, solver=solver), ROWS)


def test_tf32_that_torchs_flags_do_not_show(monkeypatch):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "1")
    expected = anypca.fit(ROWS.astype(float), 3).transform(ROWS)
    with Card():
        model = anypca.fit(x := torch.from_numpy(ROWS).cuda(), 3)
        assert_contract(model, ROWS)
        assert_allclose(to_numpy(model.transform(x)), expected, atol=1e-4)


def test_a_build_that_refuses_float32_sums_of_half_products(monkeypatch):
    def refuse(a, b):
        raise RuntimeError("out_dtype is not supported")

    monkeypatch.setattr(tensor_cores, "half_products", refuse)
    with Card(index=1) as card:  # the answer is remembered for each device
        x = torch.from_numpy(ROWS).cuda().bfloat16()
        with card.trace() as trace:
            assert_contract(anypca.fit(x, 3), x)
    assert "half" not in trace.operations
