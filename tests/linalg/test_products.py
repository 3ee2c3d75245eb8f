"""Products on a card stay within their stated rounding, however it adds."""

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

import anypca
from anypca._linalg import HOST, engine_of, tensor_cores
from awkward_rows import awkward
from contract import assert_contract
from stand_ins.card import Card, tf32


def worst_for_rounding(n, d):
    """Equal terms of many sizes, and in half of the columns a large term that starts each run."""
    x = np.ones((n, 1)) * np.random.default_rng(0).uniform(1, 2, d)
    x[::512, : d // 2] *= 2.0 ** np.linspace(9, 13, d // 2)
    return torch.tensor(x, dtype=torch.float32)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize(("chip", "sums"), [("H100", "H100"), ("RTX 4090", "A100")])
def test_truncating_sums(chip, sums, dtype):
    x = worst_for_rounding(2100, 48).to(dtype)
    exact = x.double().mT @ x.double()
    with Card(chip, sums=sums), tf32(True):
        products = engine_of(x.cuda()).products
        gram, bound = products.gram(x.cuda()).cpu(), products.gram_rounding(dtype, 48)
    error = ((gram - exact).abs() / torch.outer(exact.diag(), exact.diag()).sqrt()).max()
    assert bound / 4 < error <= bound


def test_runs_do_not_grow_with_the_width():
    with Card() as card:
        x = torch.ones((2500, 1200), device="cuda")
        with card.trace() as trace:
            total = engine_of(x).products.inner(x, x).cpu()
    assert max(product.inner for product in trace.products) == 512
    assert (total == 2500).all()


@pytest.mark.parametrize("solver", ["auto", "covariance", "gram", "krylov"])
@pytest.mark.parametrize("switch", ["flag", "environment"])
def test_tf32_costs_no_accuracy_and_no_float64(solver, switch, monkeypatch):
    shape = (400, 12_000) if solver == "gram" else (3000, 80)
    x = torch.tensor(awkward("few values", *shape), dtype=torch.float32)
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", str(int(switch == "environment")))
    with Card("RTX 4090") as card, tf32(switch == "flag"), card.trace() as trace:
        model = anypca.fit(x.cuda(), 3, solver=solver).to(x)
    assert_contract(model, x)
    assert all(p.largest_operand < x.numel() for p in trace.products if p.precision == "float64")


def test_float16_sums_that_the_user_allows_are_not_used(request):
    flags = torch.backends.cuda.matmul
    request.addfinalizer(lambda: setattr(flags, "allow_fp16_accumulation", False))
    flags.allow_fp16_accumulation = True
    x = torch.tensor(awkward("harmonic", 1100, 40)).half()
    with Card():
        assert not engine_of(x.cuda()).products.reads_half(x.dtype)
        assert_contract(anypca.fit(x.cuda(), 3).to(x), x)


def test_a_build_without_float32_sums_uses_plain_products(monkeypatch):
    def refuse(a, b):
        raise NotImplementedError

    monkeypatch.setattr(tensor_cores, "half_products", refuse)
    monkeypatch.setattr(
        tensor_cores, "_has_float32_sums", tensor_cores._has_float32_sums.__wrapped__
    )
    x = torch.tensor(awkward("harmonic", 1100, 40)).bfloat16()
    with Card():
        assert_contract(anypca.fit(x.cuda(), 3).to(x), x)


@pytest.mark.parametrize("shape", [(10_000, 1024), (3, 5000, 512)])
def test_torch_accepts_the_calls_for_cuda_tensors(shape):
    with FakeTensorMode():
        x = torch.empty(shape, device="cuda")
        product = tensor_cores.gram(x, lambda high: tensor_cores.half_products(high, high))
    assert (product.shape, product.dtype) == ((*shape[:-2], shape[-1], shape[-1]), torch.float32)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("size", [2, 3, 7])
def test_the_gram_matrix_of_very_short_rows(size, order):
    whole = np.random.default_rng(0).integers(-9, 10, (5003, size))
    x = np.asarray(whole, "float32", order)
    assert np.array_equal(HOST.products.gram(x), whole.T @ whole)
    assert np.array_equal(HOST.products.gram(x[:, 1:]), whole[:, 1:].T @ whole[:, 1:])
