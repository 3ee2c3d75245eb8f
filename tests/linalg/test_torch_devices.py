"""torch's arithmetic on devices and in modes that the `torch-card` backend does not stand for."""

from unittest import mock

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import anypca
from anypca._backend.torch_matmul import matmul
from anypca._linalg import engine_of, tensor_cores
from anypca._linalg.memory import has_room
from contract import assert_contract, to_numpy, with_spectrum
from stand_ins.card import Card, tf32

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


def test_two_batch_axes():
    rows = np.stack([ROWS, 2 * ROWS[::-1]])[None]
    with Card():
        model = anypca.fit(torch.from_numpy(rows).cuda(), 3, batch_dims=2)
        variances = to_numpy(model.explained_variance)
    assert_allclose(variances[0], np.outer([1, 4], [1, 1 / 2, 1 / 3]), rtol=1e-4)


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is")  # torch's own, in its forward mode
@pytest.mark.parametrize("mode", ["forward", "compiled"])
def test_derivatives_of_a_product_under_tf32(mode, monkeypatch):
    value = 1 + 2.0**-12  # which TF32 reads as 1
    with Card(), tf32():
        a, b = (torch.full((1, 1), value, device="cuda") for _ in range(2))
        if mode == "forward":
            _, derivative = torch.func.jvp(lambda a: matmul(a, b), (a,), (a.clone(),))
        else:
            monkeypatch.setattr("torch.compiler.is_compiling", lambda: True)
            (derivative,) = torch.autograd.grad(matmul(a.requires_grad_(), b), a, b)
        assert derivative.item() == pytest.approx(value**2, rel=2e-7)


@pytest.mark.parametrize("in_dims", [(0, 0), (0, None), (None, 0), (2, 3)], ids=str)
def test_vmap_of_a_product_under_tf32_whose_operands_broadcast(in_dims):
    rng = np.random.default_rng(0)
    operands = rng.standard_normal((3, 4, 5), "f4"), rng.standard_normal((3, 2, 5, 6), "f4")
    a, b = (x[:1] if dim is None else x for x, dim in zip(operands, in_dims, strict=True))
    with Card(), tf32():
        given = [
            torch.from_numpy(x[0] if dim is None else np.moveaxis(x, 0, dim)).cuda()
            for x, dim in zip(operands, in_dims, strict=True)
        ]
        product = to_numpy(torch.vmap(matmul, in_dims)(*given))
    assert_allclose(product, a[:, None].astype(float) @ b, atol=2e-6)


def test_plans_keep_within_the_share_of_memory_that_torch_allows():
    with Card() as card:
        x = torch.zeros(2**10, device="cuda")
        torch.cuda.set_per_process_memory_fraction(2**20 / card.chip.memory)
        assert engine_of(x).memory() == pytest.approx(2**20 - x.nbytes)


def test_memory_that_is_shared_with_the_host_is_not_lost_to_its_cache_of_files(monkeypatch):
    monkeypatch.setattr("anypca._linalg.torch.host_memory", lambda: 2**30)
    with Card(free_memory=2**30, page_cache=2**30 - 2**20):
        assert engine_of(torch.zeros(0, device="cuda")).memory() == 2**30


def test_an_allocator_that_keeps_no_statistics():
    with Card(), mock.patch("torch.cuda.memory_stats_as_nested_dict", side_effect=RuntimeError):
        assert has_room(engine_of(torch.zeros(0, device="cuda")), 2**30)


@pytest.mark.parametrize(
    ("capability", "is_slow"), [((9, 4), False), ((9, 5), False), ((12, 0), True)]
)
def test_amds_data_centre_cards_are_fast_in_float64(capability, is_slow):
    with Card(), mock.patch("torch.cuda.get_device_capability", return_value=capability):
        assert engine_of(torch.zeros(0, device="cuda")).avoids_float64 == is_slow


@pytest.mark.parametrize("k", [4, None])
def test_a_batch_is_decomposed_on_the_card_side_by_side(k):
    rows = np.stack([with_spectrum(200, 64, "harmonic", seed) for seed in range(30)])
    with Card(), mock.patch("numpy.linalg.eigh", wraps=np.linalg.eigh) as on_host:
        model = anypca.fit(torch.from_numpy(rows).float().cuda(), k, batch_dims=1)
        assert on_host.called == (k is None and torch.__version__ < "2.12")
        for i in (0, -1):
            assert_contract(model[i], rows[i].astype("float32"))
