"""What a stream asks of a card, and that its sliced and half-precision products are right."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import anypca
from anypca._linalg import engine_of
from anypca._linalg.rates import CONSUMER_RATES
from contract import assert_contract, excess, to_numpy, with_spectrum
from stand_ins.card import Card, tf32

RNG = np.random.default_rng(0)


@pytest.fixture
def weak_float64(lib, monkeypatch):
    """`lib`, if it is a device that has float64, and that then is as slow as on a consumer card."""
    engine = engine_of(lib(np.zeros(1)))
    if engine.on_host or not lib.has_float64:
        pytest.skip("slices are for devices with float64")
    monkeypatch.setattr(type(engine), "rates", CONSUMER_RATES)
    monkeypatch.setattr("anypca._pca.buffer._MOST_ROWS", 2)
    return lib


@pytest.mark.parametrize("shape", [(5, 3), (1500, 25), (2, 40, 9)])
def test_sliced_grams_of_whole_numbers_are_exact(weak_float64, shape):
    top = 127 * 256**3
    x = RNG.integers(-top, top, shape).astype("float64")
    x[..., 0], x[..., 1] = top, -128 * 257  # the largest digits, which could overflow a sum
    whole = x.astype(np.int64).astype(object)
    expected = (whole.mT @ whole).astype(float)
    rounded, gram = engine_of(there := weak_float64(x)).products.sliced_gram(there)
    assert_array_equal(to_numpy(rounded), x)
    assert_allclose(to_numpy(gram), expected, rtol=0, atol=1e-15 * expected.max())


def awkward_rows(kind, n=3000, d=20):
    mixing = RNG.standard_normal((5, d))
    rows = RNG.standard_normal((n, 5)) @ mixing
    if kind == "one huge row":
        rows[7] = 3e4 * np.sign(mixing[0]) * abs(mixing[0])
    elif kind == "a spike in each column":
        rows = with_spectrum(n, d, "graded") * 1e-3
        rows[:d, : d // 2] += np.eye(d, d // 2) * 1e3
    elif kind == "few values":
        rows = (RNG.random((n, 5)) < 0.1) @ mixing
    elif kind == "huge mean":
        rows = np.round(rows[:, :10] * 8)[:, np.arange(d) % 10] + 1e6
    elif kind == "drift":
        rows += np.linspace(0, 300, n)[:, None] * mixing[0]
    elif kind == "graded":
        rows = with_spectrum(n, d, "graded")
    return rows.astype("float32")


@pytest.mark.parametrize(
    "kind", ["one huge row", "a spike in each column", "few values", "huge mean", "drift", "graded"]
)
def test_sliced_products_lose_nothing(weak_float64, kind):
    rows = awkward_rows(kind)
    for weights in (None, RNG.random(len(rows)) < 0.9, RNG.random(len(rows)) ** 8):
        total = anypca.Accumulator()
        for span in (slice(0, 2900), slice(2900, None)):
            total.update(weak_float64(rows[span]), None if weights is None else weights[span])
        for standardize in (False, True):
            model = total.fit(standardize=standardize)
            assert_contract(model, rows, weights=weights, standardize=standardize)


def test_one_huge_row_leaves_the_others_their_digits():
    """Three slices would round the other rows by about 50·ε·s₁."""
    rows = np.zeros((2**16, 2), "float32")
    rows[:, 0] = RNG.standard_normal(2**16)
    rows[0, 0] = 2**17 + 1
    rows[:, 1] = rows[:, 0] * np.float32(0.77)
    with Card("RTX 4090"):
        model = anypca.Accumulator().update(torch.from_numpy(rows).cuda()).fit()
        assert model.rank == 1
        assert excess(model, rows)["deviation"] < 0.1


def test_the_rounded_rows_are_centred_exactly():
    """Rounding moves all zeros of a column alike, which would add up to one more component."""
    rows = (np.tile(np.eye(300), 2) * RNG.uniform(0.9, 0.98, 600)).astype("float32")
    with Card("RTX 4090"):
        assert anypca.Accumulator().update(torch.from_numpy(rows).cuda()).fit().rank == 299


def test_sliced_products_of_a_batch_of_matrices(weak_float64, monkeypatch):
    monkeypatch.setattr("anypca._linalg.torch_sliced.WORTH_A_LAUNCH", 50 * 20 * 20)
    heads = awkward_rows("drift", 600).reshape(2, 3, 100, 20)
    total = anypca.Accumulator(batch_dims=2)
    model = (
        total.update(weak_float64(heads[:, :, :30])).update(weak_float64(heads[:, :, 30:])).fit()
    )
    for found, rows in zip(
        to_numpy(model.explained_variance).reshape(6, 20), heads.reshape(6, 100, 20), strict=True
    ):
        expected = np.linalg.svd(rows - rows.mean(0, dtype=float), compute_uv=False) / 99**0.5
        assert_allclose(found**0.5, expected, rtol=5e-5, atol=20 * 1.2e-7 * expected[0])


def test_float64_after_sliced_batches_has_float32s_resolution(weak_float64):
    rows = awkward_rows("drift", 200)
    total = anypca.Accumulator().update(weak_float64(rows)).update(weak_float64(rows, "float64"))
    assert total.fit().rank == 5


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("mean", [0, 3, 100])
def test_inexact_products_with_truncating_sums(dtype, mean, monkeypatch):
    monkeypatch.setattr("anypca._linalg.tensor_cores.LEAST_SIZE", 8)
    x = torch.from_numpy(with_spectrum(1200, 24, "deficient") * 10 + mean).to(dtype)
    mask = torch.arange(1200) < 1100
    with Card("RTX 4090", sums="A100"):
        total = anypca.Accumulator(exact=False).update(x.cuda(), mask.cuda())
        model = total.fit()
        assert_contract(model, x[mask], matrix_eps=1.2e-7)
        assert "4.8e-05 of the largest" in model.diagnostics.reason


@pytest.mark.parametrize("chip", ["H100", "RTX 4090"])
@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("weights", [None, torch.bool, torch.int64, torch.float32])
def test_an_update_seldom_waits_and_has_no_large_float64_product(chip, exact, weights, monkeypatch):
    monkeypatch.setattr("anypca._pca.buffer._MOST_ROWS", 200)
    monkeypatch.setattr("anypca._linalg.sliced.MOST_ROWS", 256)
    with Card(chip) as card, tf32(chip == "H100"):
        total = anypca.Accumulator(exact=exact, feature_axis=-1)
        for length in (40, 40, 40, 0, 100, 300):  # held, held, filling, empty, large, in blocks
            x = torch.randn(2, length, 32, device="cuda").add(5).bfloat16()
            x[..., 0] = 1
            given = weights and (torch.rand(2, length, device="cuda") * 1.9).floor().to(weights)
            given = given * 0.3 if weights is torch.float32 else given
            with card.trace() as trace:
                total.update(x, given)
            assert trace.waits <= 1 + (weights is not None), trace.top("waits")
            assert all(p.inner <= 6 for p in trace.products if p.precision == "float64")


def test_weights_on_the_host_cost_no_wait():
    with Card("H100") as card:
        x = torch.randn(9, 4, device="cuda")
        with card.trace() as trace:
            total = anypca.Accumulator().update(x, torch.arange(9) % 2)
        assert (trace.waits, total.n_samples) == (1, 4)


@pytest.mark.filterwarnings("ignore:Sparse:UserWarning")
def test_sparse_batches_are_sliced_too(monkeypatch):
    monkeypatch.setattr("anypca._linalg.engine.Engine.block_size", 2**10)
    rows = awkward_rows("few values", 500) * (RNG.random((500, 20)) < 0.3)
    mask = np.arange(500) != 321
    rows[321, 4] = np.nan
    with Card("RTX 4090") as card:
        x, total = torch.from_numpy(rows).to_sparse_csr().cuda(), anypca.Accumulator()
        with pytest.raises(ValueError, match="NaN at row 321, column 4"):
            total.update(x)
        with card.trace() as trace:
            total.update(x, mask)
        assert {p.precision for p in trace.products if p.inner > 1} == {"int8"}
        assert_contract(total.fit(), rows[mask])


def test_float64_batches_stay_float64():
    rows = with_spectrum(20_000, 8, "steep") + 1e9
    with Card("RTX 4090") as card:
        x = torch.from_numpy(rows).cuda()
        with card.trace() as trace:
            total = anypca.Accumulator(exact=False).update(x)
        assert (trace.waits, set(trace.operations)) == (1, {"float64"})
        assert_contract(total.fit(), rows, matrix_eps=2.2e-16)


@pytest.mark.parametrize(
    ("exact", "launches", "products", "bytes_per_value"),
    [(True, 60, {"int8": 10}, 28), (False, 45, {"half": 2}, 12)],
)
def test_the_work_of_an_update(exact, launches, products, bytes_per_value):
    n, d = 2048, 512
    with Card("RTX 4090") as card:
        x = torch.randn(n, d, generator=torch.Generator().manual_seed(0)).add(1).bfloat16().cuda()
        total = anypca.Accumulator(exact=exact).update(x)
        with card.trace() as trace:
            total.update(x)
    assert trace.launches <= launches
    whole = {name: count // (2 * n * d * d) for name, count in trace.operations.items()}
    assert whole == products | {"float64": 0}
    assert trace.peak <= bytes_per_value * n * d + 2.5 * 8 * d * d


def test_the_buffer_is_about_one_matrix():
    d = 512
    with Card("H100") as card:
        x = torch.randn(100, d, device="cuda")
        total, at_start, held = anypca.Accumulator(), card.memory.allocated, []
        for _ in range(25):
            total.update(x)
            held.append((card.memory.allocated - at_start) / (8 * d * d))
        assert held[0] < 0.11
        assert max(held) < 2.1  # with the matrix itself


def test_a_stream_plans_with_free_memory():
    with Card("H100", free_memory=2**25), pytest.raises(ValueError, match="1024 features needs"):
        anypca.Accumulator().update(torch.zeros(2, 1024, device="cuda"))


def test_a_large_batch_is_not_copied(monkeypatch):
    monkeypatch.setattr("anypca._linalg.engine.Engine.block_size", 2**14)
    with Card("RTX 4090") as card:
        images = torch.randn(40, 16, 32, 32, device="cuda")
        before = to_numpy(images).copy()
        with card.trace() as trace:
            total = anypca.Accumulator(feature_axis=1).update(images)
        assert trace.peak < images.nbytes / 3
        assert_array_equal(to_numpy(images), before)
        assert_contract(total.fit(), np.moveaxis(before, 1, -1).reshape(-1, 16))
