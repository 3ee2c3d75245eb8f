"""The stand-in card has to be as strict as a real one, or to pass on it would mean little."""

import pickle

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from stand_ins.card import Card, Product, with_host_time  # noqa: E402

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


def test_the_time_of_the_host_is_taken_from_runs_that_give_it_the_same_values(card):
    x, seen = torch.arange(4.0, device="cuda"), []

    def work():
        values = (x * 2).sort().values.numpy(force=True)
        values += x.shape[0]
        seen.append((values.tolist(), x.float() is x))

    _, trace = with_host_time(card, work)
    assert len(seen) > 1
    assert all(each == ([4, 6, 8, 10], True) for each in seen)
    before, trace.host_gaps[-1] = trace.seconds(), trace.host_gaps[-1] + 1
    assert trace.seconds() == pytest.approx(before + 1)


def test_copies_inside_an_operator_are_charged(card):
    x, row = torch.ones(100, 100, device="cuda"), torch.ones(1, 100, device="cuda")
    traces = []
    for work in (
        lambda: x.addmm_(row.mT, row),
        lambda: x.addmm(row.mT, row),
        lambda: x.sum(dtype=torch.float64),
    ):
        with card.trace() as trace:
            work()
        traces.append(trace)
    assert traces[1].traffic == traces[0].traffic + 2 * x.nbytes
    assert traces[2].peak >= 2 * x.nbytes


def test_wide_unsigned_integers_can_only_be_moved(card):
    x = torch.ones(2, dtype=torch.int64, device="cuda").to(torch.uint64)
    with pytest.raises(NotImplementedError, match="uint64"):
        x & x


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
    with pytest.raises(RuntimeError, match="same dtype"):
        torch.addmm(x.float(), x.half(), x.half(), out_dtype=torch.float32)
    with pytest.raises(RuntimeError, match="not implemented"):
        x.long() @ x.long()


def test_autocast_narrows_products(card):
    x = torch.ones(2, 2, device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        product = x @ x
    assert product.is_cuda
    assert product.dtype == torch.bfloat16
