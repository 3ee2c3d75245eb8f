"""The stand-in card has to be as strict as a real one, or to pass on it would mean little."""

import pickle

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from stand_ins.card import Card, Product  # noqa: E402

EPS = 2.0**-23


@pytest.fixture
def card():
    with Card() as card:
        yield card


def test_results_stay_on_the_card_and_do_not_mix_with_the_host(card):
    x = torch.ones(3, 2, device="cuda")
    assert (x.mT @ x)[0].is_cuda
    assert pickle.loads(pickle.dumps(x)).is_cuda
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(2)
    with pytest.raises(TypeError, match="cuda"):
        np.asarray(x)


def test_a_trace_counts_launches_waits_memory_and_products(card):
    x = torch.ones(64, 8, device="cuda")
    with card.trace() as trace:
        (x.mT @ x).sum().item()
    assert (trace.launches, trace.waits, trace.peak) == (3, 1, 4 * (8 * 8 + 1))
    assert trace.products == [Product("float32", 1, 8, 64, 8)]
    assert trace.operations == {"float32": 2 * 8 * 64 * 8}
    assert "test_card.py" in trace.top()


def test_decompositions_on_the_host_are_charged_alike(card):
    with card.trace() as with_numpy:
        np.linalg.eigh(np.eye(50))
    with card.trace() as with_torch:
        torch.linalg.eigh(torch.eye(50))
    assert with_numpy.seconds() == with_torch.seconds() > 0


def test_a_loaded_card_runs_out_of_memory():
    with Card(free_memory=1000):
        kept = torch.ones(200, device="cuda")
        assert torch.cuda.mem_get_info()[0] == 200
        with pytest.raises(torch.OutOfMemoryError):
            kept.clone()


def test_tf32_cuts_the_operands(card, monkeypatch):
    x = torch.full((1, 1), 1 + 2.0**-10 + 2.0**-12, device="cuda")
    assert (x @ x.sign()).item() == x.item()
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "1")
    assert (x @ x.sign()).item() == 1 + 2.0**-10


@pytest.mark.parametrize(("sums", "expected"), [("H100", 1 + EPS), ("A100", 1)])
def test_tensor_cores_drop_the_terms_below_their_last_bit(sums, expected):
    with Card(sums=sums):
        terms = torch.tensor([[1] + [EPS / 4] * 7], device="cuda").bfloat16()
        assert torch.mm(terms, terms.mT.sign(), out_dtype=torch.float32).item() == expected


def test_sequential_sums_lose_small_terms_one_by_one():
    with Card(sums="sequential"):
        terms = torch.tensor([[1] + [EPS / 4] * 1000], device="cuda")
        assert (terms @ terms.mT.sign()).item() == 1


def test_products_that_cuda_refuses_are_refused(card):
    x = torch.ones(24, 24, dtype=torch.int8, device="cuda")
    assert torch._int_mm(x, x.mT)[0, 0] == 24
    for left, right in [(x[:16], x), (x[:, :20], x[:20]), (x, x[:, :20]), (x.mT, x)]:
        with pytest.raises(RuntimeError, match=r"needs?"):
            torch._int_mm(left, right)
    with pytest.raises(RuntimeError, match="out_dtype"):
        torch.mm(x.float(), x.float(), out_dtype=torch.float64)
    with pytest.raises(RuntimeError, match="not implemented"):
        x.long() @ x.long()


def test_autocast_narrows_products(card):
    x = torch.ones(2, 2, device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        product = x @ x
    assert product.is_cuda
    assert product.dtype == torch.bfloat16
