"""The tensor-core Gram product: its arithmetic on the CPU, and its calls on fake CUDA tensors."""

import pytest
import torch
from torch._subclasses import FakeTensorMode

import anypca
from anypca._linalg import tensor_cores
from contract import assert_contract, with_spectrum


def as_the_card_would(a, b):
    """Exact products, added 16 at a time into a float32 sum that rounds toward zero."""
    total = torch.zeros((len(a), a.shape[-1], b.shape[-1]), dtype=torch.float64)
    for left, right in zip(a.double().split(16, 1), b.double().split(16, 1), strict=True):
        total = ((total + left.mT @ right).view(torch.int64) >> 29 << 29).view(torch.float64)
    return total.float()


@pytest.fixture
def card(monkeypatch):
    """Makes CPU tensors take the tensor-core route, and lists the dtypes of its products."""
    calls = []

    def products(a, b):
        calls.append(a.dtype)
        return as_the_card_would(a, b)

    monkeypatch.setattr("anypca._linalg.torch.HOST_DEVICES", set())
    monkeypatch.setattr(tensor_cores, "available", lambda _: True)
    monkeypatch.setattr(tensor_cores, "LEAST_SIZE", 40)
    monkeypatch.setattr(tensor_cores, "half_products", products)
    return calls


@pytest.mark.parametrize("kind", ["harmonic", "flat", "steep", "deficient"])
@pytest.mark.parametrize("offset", [0, 100])
@pytest.mark.parametrize("shape", [(5000, 48), (48, 5000)], ids=["tall", "wide"])
def test_the_contract(card, kind, offset, shape):
    x = torch.from_numpy(with_spectrum(*shape, kind) + offset).float()
    assert_contract(anypca.fit(x, 20, solver="covariance" if len(x) > 48 else "gram"), x)
    assert card


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_input_goes_in_as_it_is_only_near_the_origin(card, dtype):
    rows = torch.from_numpy(with_spectrum(2048, 48, "harmonic"))
    for offset, products in [(0, [dtype]), (5, [torch.bfloat16] * 2)]:
        card.clear()
        assert_contract(anypca.fit(x := (rows + offset).to(dtype), 5, solver="covariance"), x)
        assert card == products


@pytest.mark.parametrize("stored", [None, torch.float16])
@pytest.mark.parametrize("shape", [(10_000, 1024), (5000, 16_384), (100, 512)])
def test_calls_on_fake_cuda_tensors(stored, shape):
    with FakeTensorMode():
        x = torch.empty(shape, device="cuda")
        product = tensor_cores.gram(x, stored)
    assert (product.shape, product.dtype) == ((shape[1],) * 2, torch.float64)
    assert product.device == x.device
