"""`anypca.svd` with `start`, `steps` or a share, against LAPACK's SVD in float64."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import anypca
from contract import svd_excess, to_numpy

SPARE = 24  # vectors beside the k, as the manual says
SHAPES = pytest.mark.parametrize("shape", [(120, 70), (70, 120)], ids=["tall", "wide"])
COMPILES = pytest.mark.filterwarnings(
    "ignore:Dynamo detected a call to a `functools.lru_cache`", "ignore::DeprecationWarning:torch"
)


def matrix(shape, seed=0, decay=0.7):
    rng, rank = np.random.default_rng(seed), min(shape)
    u, v = (np.linalg.qr(rng.standard_normal((size, rank))).Q for size in shape)
    return u * decay ** np.arange(rank) @ v.T


def leading(x, k):
    return np.linalg.svd(x, full_matrices=False).Vh[:k]


def captured(x, vh):
    """The squared norm that the rows of `vh` keep, as a share of the most that so many can."""
    x, vh = to_numpy(x).astype(float), to_numpy(vh).astype(float)
    x = x / abs(x).max()
    return np.sum((x @ vh.T) ** 2) / np.sum(np.linalg.svd(x, compute_uv=False)[: len(vh)] ** 2)


def assert_conventions(result):
    u, s, vh = map(to_numpy, result)
    bound = 2e-5 if vh.dtype == np.float32 else 1e-12
    for rows in (u.mT.astype(float), vh.astype(float)):
        assert abs(rows @ rows.mT - np.eye(s.shape[-1])).max() < bound
    assert np.all(np.isfinite(s) & (s >= 0))
    assert np.all(np.diff(s) <= 0)
    assert np.all(vh.max(-1) >= -0.9999 * vh.min(-1))


def assert_steps(result, x, start, steps, atol=2e-3):
    """The result leads the SVD of x, projected on the span of (x·xᵀ)ˢ⁻¹·x·startᵀ."""
    x, span = to_numpy(x).astype(float), to_numpy(start).astype(float).mT
    for _ in range(steps):
        basis = np.linalg.qr(x @ span).Q
        span = x.mT @ basis
    (u, s, vh), k = map(to_numpy, result), result[1].shape[-1]
    left, values, right = np.linalg.svd(span.mT, full_matrices=False)
    expected = basis @ left[..., :k] * values[..., None, :k] @ right[..., :k, :]
    assert_conventions(result)
    assert_allclose(u * s[..., None, :] @ vh, expected, atol=atol * abs(x).max())


def drifted(shape, k):
    """A matrix that few steps do not resolve, and a start so wide that it needs no random rows."""
    before = matrix(shape, decay=0.97)
    return before + 0.5 * matrix(shape, seed=1, decay=0.97), leading(before, k + SPARE)


def assert_contract(result, x):
    errors = svd_excess(result, x)
    assert all(error <= 1 for error in errors.values()), errors


@SHAPES
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("steps", [1, 3])
def test_the_work_is_so_many_steps_of_subspace_iteration(lib, shape, dtype, steps):
    later, vh = drifted(shape, 5)
    x, start = lib(later, dtype), lib(vh, dtype)
    result = anypca.svd(x, 5, start=start, steps=steps)
    assert all(lib.owns(array) and array.dtype == x.dtype for array in result)
    assert_steps(result, x, start, steps, 1e-7 if to_numpy(x).itemsize == 8 else 2e-3)
    assert_array_equal(to_numpy(start), vh.astype(to_numpy(start).dtype))


@SHAPES
def test_a_batch(lib, shape):
    before = np.reshape([matrix(shape, seed, 0.97) for seed in range(2, 8)], (2, 3, *shape))
    x = lib(before + 0.3 * matrix(shape), np.float32)
    start = lib(np.linalg.svd(before).Vh[..., : 4 + SPARE, :], np.float32)
    assert_steps(anypca.svd(x, 4, start=start, steps=2), x, start, 2)
    exact = np.linalg.svd(to_numpy(x), compute_uv=False)[..., :4]
    for few in (None, start[..., :4, :]):
        assert_allclose(to_numpy(anypca.svd(x, 4, start=few, steps=10).S), exact, rtol=1e-4)


def test_one_step_follows_a_gradient_whose_leading_directions_change():
    sizes, rng = 1 / np.arange(1, 201), np.random.default_rng(0)
    u, v = (np.linalg.qr(rng.standard_normal((size, 200))).Q for size in (300, 200))
    later = u * np.concat([sizes[11::-1], sizes[12:]]) @ v.T
    start = anypca.svd(u * sizes @ v.T, 8).Vh
    assert captured(later, anypca.svd(later, 8, start=start, steps=1).Vh) > 0.98


@SHAPES
@pytest.mark.parametrize("k", [1, 6, 70])
def test_enough_steps_from_random_vectors_reach_the_svd(shape, k):
    x = matrix(shape)
    result = anypca.svd(x, k, steps=40)
    assert_contract(result, x)
    assert_allclose(result.Vh[:6], anypca.svd(x, k).Vh[:6], atol=1e-6)


def test_the_random_vectors_follow_the_seed_and_are_as_good_as_normal_ones():
    rng = np.random.default_rng(0)
    sizes = 1 / np.arange(1, 301)
    waves = np.cos(np.pi * np.outer(np.arange(300), np.arange(300) + 0.5) / 300)
    for x in (np.diag(sizes), sizes[:, None] * waves):
        x = x.astype(np.float32)
        ours = [np.sum(anypca.svd(x, 20, steps=1, seed=seed).S[1:] ** 2) for seed in range(20)]
        bases = np.linalg.qr(x @ rng.standard_normal((20, 300, 20 + SPARE))).Q
        normal = np.sum(np.linalg.svd(bases.mT @ x, compute_uv=False)[:, 1:20] ** 2, axis=1)
        assert len(set(ours)) == 20
        assert np.mean(ours) > 0.99 * normal.mean()
    assert_array_equal(anypca.svd(x, 3, steps=1).Vh, anypca.svd(x, 3, steps=1).Vh)


@pytest.mark.parametrize("rows", [0, 2, 30])
def test_a_start_of_another_rank_and_library(lib, rows):
    x = matrix((60, 30), decay=0.3)
    result = anypca.svd(lib(x), 4, start=leading(x, rows), steps=2)
    assert_conventions(result)
    assert_allclose(to_numpy(result.S), 0.3 ** np.arange(4), rtol=0.02)


def awkward(shape):
    corner, x = np.zeros(shape), matrix(shape)
    corner[0, 0] = 1
    return {
        "zero": 0 * x,
        "one entry": corner,
        "ones": np.ones(shape),
        "rank 2": x[:, :2] @ x[:2],
        "tiny": 1e-30 * x,
        "tiny ones": np.full(shape, 1e-33),
        "subnormal": 1e-41 * x,
        "huge": 1e37 * x,
    }


@SHAPES
@pytest.mark.parametrize("kind", awkward((2, 2)))
def test_factors_of_any_gradient_are_orthonormal_and_the_next_refresh_recovers(lib, shape, kind):
    x = lib(awkward(shape)[kind], np.float32)
    later = np.zeros(shape)
    later[35:, 35:] = matrix(later[35:, 35:].shape, seed=3, decay=0.9)  # some units are dead
    for start in (None, lib(leading(matrix(shape), 30))):
        result = anypca.svd(x, 30, start=start, steps=1)
        assert_conventions(result)
        if kind not in ("zero", "subnormal"):
            assert captured(x, result.Vh) > 0.9
            norm = np.linalg.norm(to_numpy(x).astype(float), 2)
            assert_allclose(to_numpy(result.S)[0], norm, rtol=0.02)
        assert captured(later, anypca.svd(lib(later), 30, start=result.Vh, steps=1).Vh) > 0.9999


@pytest.mark.parametrize("unit", [1e-300, 1e300])
def test_float64_at_the_ends_of_its_range(unit):
    x = matrix((50, 20))
    assert_allclose(anypca.svd(x * unit, 3, steps=2).S / unit, anypca.svd(x, 3, steps=2).S)


def test_a_qr_that_squares_its_values_gets_none_out_of_range(monkeypatch):
    torch = pytest.importorskip("torch")
    qr = torch.linalg.qr
    monkeypatch.setattr(torch.linalg, "qr", lambda a, **how: qr(a.sign() * (a * a) ** 0.5, **how))
    x = torch.tensor(matrix((50, 20)), dtype=torch.float32)
    units = torch.tensor([1, 1e-30, 1e30])[:, None]
    s = torch.vmap(partial(anypca.svd, k=3, steps=2))(x * units[..., None]).S / units
    assert_allclose(s, s[[0, 0, 0]], rtol=1e-4)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_an_overflowed_gradient_gives_nan_to_itself_alone(lib, bad):
    x = np.stack([matrix((30, 20), decay=0.5)] * 2)
    broken = x.copy()
    broken[1, 7, 3] = bad
    result = anypca.svd(lib(broken), 4, steps=1)
    assert_conventions([to_numpy(array)[0] for array in result])
    assert np.isnan(to_numpy(result.S)[1]).all()
    again = anypca.svd(lib(x), 4, start=result.Vh, steps=1)
    assert_conventions(again)
    assert captured(x[1], to_numpy(again.Vh)[1]) > 0.98


@pytest.mark.parametrize("dtype", [np.float16, np.int8])
def test_narrow_values_are_not_copied_whole(dtype):
    x = np.random.default_rng(0).integers(-9, 9, (3000, 4000), np.int8).astype(dtype)
    start = np.eye(3 + SPARE, 4000)
    tracemalloc.start()
    with pytest.importorskip("threadpoolctl").threadpool_limits(1):
        result = anypca.svd(x, 3, start=start, steps=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * x.size
    assert_steps(result, x, start, 1)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("mapped", [False, True])
def test_torch_in_half_precision_under_autocast_and_tf32(torch_lib, dtype, mapped):
    import torch

    later, vh = drifted((120, 70), 5)
    x = torch_lib(later[None]).to(getattr(torch, dtype)).requires_grad_()
    start = torch_lib(vh[None], np.float32).requires_grad_()

    def refresh(x, start):
        return anypca.svd(x, 5, start=start, steps=1)

    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(x.device.type, torch.bfloat16):
            result = (torch.vmap(refresh) if mapped else refresh)(x, start)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert all(a.dtype == torch.float32 and not a.requires_grad for a in result)
    assert_steps(result, x.detach().float(), start.detach(), 1, atol=2e-3)


@COMPILES
@SHAPES
@pytest.mark.parametrize("transform", ["compile", "dynamic", "vmap", "compiled vmap"])
def test_torch_can_trace_it(shape, transform):
    torch = pytest.importorskip("torch")

    def refresh(x, start):
        return anypca.svd(x, 4, start=start, steps=2), anypca.svd(x.bfloat16(), 4, steps=3)

    torch.compiler.reset()
    traced = torch.vmap(refresh) if "vmap" in transform else refresh
    if transform != "vmap":
        dynamic = transform == "dynamic"
        traced = torch.compile(traced, fullgraph=True, backend="aot_eager", dynamic=dynamic)
    later, vh = drifted(shape, 4)
    x = torch.tensor(np.stack([later, 0 * later]), dtype=torch.float32)
    start = torch.tensor(np.stack([vh, vh]), dtype=torch.float32)
    warm, cold = traced(x, start)
    assert_steps(warm, x, start, 2)
    assert_conventions(cold)
    assert captured(x[0], cold.Vh[0]) > 0.97


@COMPILES
def test_torch_can_compile_it_for_another_device():
    torch = pytest.importorskip("torch")
    torch.compiler.reset()
    x, start = torch.empty(9, 7, device="meta"), torch.empty(3, 7, device="meta")
    refresh = torch.compile(
        lambda x, start: anypca.svd(x, 3, start=start, steps=1), fullgraph=True, backend="eager"
    )
    assert [a.shape for a in refresh(x, start)] == [(9, 3), (3,), (3, 7)]


@COMPILES
def test_a_compiled_function_may_refresh_numpy_arrays():
    torch = pytest.importorskip("torch")
    torch.compiler.reset()
    x, start = drifted((120, 70), 4)
    refresh = torch.compile(
        lambda y: anypca.svd(y.numpy(), 4, start=start, steps=1), backend="eager"
    )
    assert_steps(refresh(torch.from_numpy(x)), x, start, 1)


@SHAPES
def test_jax_can_trace_it(shape):
    jax = pytest.importorskip("jax")

    def refresh(x, start):
        return anypca.svd(x, 4, start=start, steps=1)

    later, vh = drifted(shape, 4)
    x = jax.numpy.asarray(np.stack([later, 0 * later, 1e-30 * later]))
    start = jax.numpy.asarray(np.stack([vh] * 3))
    for traced in (jax.jit(refresh), jax.vmap(refresh), jax.jit(jax.vmap(refresh))):
        assert_steps(traced(x, start), x, start, 1)
    half = x.astype("bfloat16")
    for traced in (refresh, jax.jit(refresh)):
        assert_steps(traced(half, start), half.astype("float32"), start, 1)
    last, _ = jax.lax.scan(lambda vh, _: (refresh(x, vh).Vh, None), start[:, :4], length=10)
    assert captured(x[0], last[0]) > 0.99 > captured(x[0], start[0, :4])
    with pytest.raises(TypeError, match="stop_gradient"):
        jax.grad(lambda x: refresh(x, start).S.sum())(x)


def test_a_traced_svd_takes_a_start_without_steps_and_refuses_a_share():
    jax, torch = pytest.importorskip("jax"), pytest.importorskip("torch")
    x, vh = (np.stack([a, a]).astype(np.float32) for a in drifted((70, 120), 3))
    for vmap, asarray in ((jax.vmap, jax.numpy.asarray), (torch.vmap, torch.from_numpy)):
        result = vmap(lambda x, start: anypca.svd(x, 3, start=start))(asarray(x), asarray(vh))
        assert_contract([array[1] for array in result], x[1])
        with pytest.raises((TypeError, RuntimeError), match="whole number of components"):
            vmap(lambda x: anypca.svd(x, 0.5))(asarray(x))


@pytest.mark.parametrize("k", [8, 128])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_card_gets_few_launches_and_one_wait(k, dtype):
    torch = pytest.importorskip("torch")
    from stand_ins.card import Card

    with Card() as card:
        x = torch.randn(300, 600, device="cuda", dtype=getattr(torch, dtype))
        start = anypca.svd(x, k, steps=1).Vh
        with card.trace() as one:
            anypca.svd(x, k, start=start, steps=1)
        with card.trace() as five:
            anypca.svd(x, k, start=start, steps=5)
    assert one.launches <= 40, one.top("launches", 30)
    assert (one.waits, five.waits, five.to_host) == (1, 1, 0)


@SHAPES
def test_a_start_without_steps_keeps_the_contract(lib, shape):
    x, start = (lib(array, np.float32) for array in drifted(shape, 5))
    assert_contract(anypca.svd(x, 5, start=start), x)


class CountedRows:
    """A file that counts the values that are read from it."""

    chunks = None

    def __init__(self, x):
        self.x, self.shape, self.ndim, self.dtype, self.read = x, x.shape, x.ndim, x.dtype, 0

    def __getitem__(self, index):
        self.read += self.x[index].size
        return self.x[index]


@pytest.mark.parametrize("shape", [(1200, 900), (900, 1200)], ids=["tall", "wide"])
def test_an_iteration_keeps_the_contract_from_any_start(shape):
    x = scipy.sparse.random_array(shape, density=0.01, rng=0, dtype=np.float32).tocsr()
    dense = x.toarray()
    _, exact, vh = np.linalg.svd(dense, full_matrices=False)
    starts = vh[:3], vh[5:8], vh[:1], vh[:0], vh[[0, 0, 0]]
    for start in (*starts, *(vh[:3] * factor for factor in (0, 1e-30, 1e30, np.nan))):
        errors = svd_excess(anypca.svd(x, 3, start=start), dense, exact.astype(float))
        assert max(errors.values()) <= 1, errors


def test_a_good_start_saves_passes():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2500, 2500), np.float32) / np.arange(1, 2501, dtype=np.float32) ** 0.5
    cold, warm = CountedRows(x), CountedRows(x)
    anypca.svd(warm, 3, start=anypca.svd(cold, 3).Vh)
    assert warm.read < cold.read


@SHAPES
@pytest.mark.parametrize("share", [0.2, 0.9, 0.999])
def test_a_share_of_the_squared_norm(lib, shape, share):
    x = matrix(shape) + 0.01
    squares = np.linalg.svd(x, compute_uv=False) ** 2
    k = 1 + np.searchsorted(np.cumsum(squares), share * squares.sum())
    for start in (None, lib(leading(x, 2))):
        result = anypca.svd(lib(x), share, start=start)
        assert result.S.shape == (k,)
        assert_contract(result, lib(x))


def test_a_share_of_zeros_and_of_huge_values():
    assert_conventions(anypca.svd(np.zeros((5, 4)), 0.9))
    assert_allclose(anypca.svd(np.diag([3e200, 2e200, 1e200]), 0.9).S, [3e200, 2e200])


X = np.ones((3, 5))


@pytest.mark.parametrize(
    ("x", "k", "options", "message"),
    [
        (X, 0.5, {"steps": 1}, "steps needs it beforehand. Pass a whole number"),
        (X[None], 0.5, {}, "a batch has one k for all. Pass a whole number"),
        (X, 1.0, {}, "k must be a whole number"),
        (X, 4, {"steps": 1}, "at most 3"),
        (X, 1, {"steps": 1, "differentiable": True}, "Leave out steps"),
        (X, 1, {"steps": 1, "tol": 0.1}, "there is no tol"),
        (X, 1, {"steps": 0}, "steps must be at least 1"),
        (X, 1, {"steps": 1.5}, "steps must be a whole number"),
        (X, 1, {"steps": 1, "seed": -1}, "seed must be at least 0"),
        (X, 1, {"start": X.T}, r"of shape \(k, 5\), but has the shape \(5, 3\)"),
        (X[None], 1, {"start": X, "steps": 1}, r"of shape \(1, k, 5\)"),
        (X, 1, {"start": anypca.svd(X, 1)}, "the Vh of an earlier SVD"),
        (X, 1, {"start": anypca.fit(X, 1)}, "the components of a model"),
        (scipy.sparse.csr_array(X), 1, {"steps": 1}, "needs a dense array in memory"),
        (X, 1, {"start": X * 1j}, "needs real numbers"),
        (np.ones((0, 3, 5)), 1, {"steps": 1}, "nothing to decompose"),
        (X * 1j, 1, {"steps": 1}, "needs real numbers"),
    ],
)
def test_what_is_refused(x, k, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        anypca.svd(x, k, **options)
