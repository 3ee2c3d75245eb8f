import tracemalloc
import warnings

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import anypca
from anypca._rows.block import Preparation
from anypca._rows.opening import open_rows
from anypca._rows.sparse import _TINY_MATRIX
from backends import to_numpy
from contract import assert_contract

SOLVERS = ["auto", "covariance", "gram", "svd", "krylov"]


def counts(n, d, density=0.03, seed=0):
    rng = np.random.default_rng(seed)
    filled = rng.random((n, d)) < density * 4 / np.arange(1, d + 1) ** 0.4
    return filled * rng.integers(1, 5, (n, d)).astype(float)


@pytest.fixture(autouse=True)
def _kept_sparse(monkeypatch):
    """The matrices here are small enough to be filled in."""
    monkeypatch.setattr("anypca._rows.sparse._TINY_MATRIX", 0)


@pytest.fixture
def sparse(lib):
    """Makes the library's sparse matrix of a NumPy array."""
    if lib.name == "numpy":
        return scipy.sparse.csr_array
    if lib.name.startswith("torch"):
        return lambda x: lib(x).to_sparse()
    if lib.name.startswith("cupy"):
        import cupyx.scipy.sparse

        return lambda x: cupyx.scipy.sparse.csr_matrix(lib(x))
    return pytest.skip("the library has no sparse matrices")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(300, 70), (40, 300)], ids=["tall", "wide"])
@pytest.mark.parametrize(
    "options", [{}, {"standardize": True}, {"center": False}, {"weights": True}], ids=str
)
def test_the_contract_with_a_timestamp_column(lib, sparse, dtype, shape, options, monkeypatch):
    monkeypatch.setattr("anypca._linalg.numpy.NumpyEngine.block_size", 2**8)
    rows = counts(*shape)
    rows[1:, 5] = 1.7e9 + 256 * np.arange(1, len(rows))
    rows[:, 6] = 1e4 + rows[:, 0]
    if "weights" in options:
        options = {"weights": np.arange(len(rows)) % 3 * 0.7}
        rows[3, 1] = np.nan
    rows = rows.astype(dtype)
    for solver in SOLVERS:
        model = anypca.fit(sparse(rows), 6, solver=solver, **options)
        assert_contract(model, rows, **options)
        assert lib.owns(model.components)


@pytest.mark.parametrize("solver", ["auto", "covariance", "krylov"])
def test_long_float32_columns(sparse, solver):
    rows = ((np.random.default_rng(0).random((400_000, 4)) < [0.45, 0.3, 0.1, 0.9]) * 0.1).astype(
        "float32"
    )
    assert_contract(anypca.fit(sparse(rows), 3, solver=solver), rows)


@pytest.mark.parametrize("factor", [1e-17, 1e18])
def test_extreme_units(sparse, factor):
    rows = (counts(200, 20, 0.2) * factor).astype("float32")
    assert_contract(anypca.fit(sparse(rows), 3), rows)


def test_transform(lib, sparse):
    rows = counts(300, 70)
    rows[:, 5] = 1e6 + np.arange(300) % 7
    rows = rows.astype("float32")
    model = anypca.fit(sparse(rows), 6, standardize=True, whiten=True)
    for method in (model.transform, model.reconstruction_error):
        result = method(sparse(rows))
        assert lib.owns(result)
        assert_allclose(to_numpy(result), to_numpy(method(lib(rows))), rtol=1e-4, atol=1e-4)
    assert model.transform(sparse(rows[:0])).shape == (0, 6)


@pytest.mark.parametrize(
    "kind", ["csr_matrix", "csc_array", "coo_array", "lil_matrix", "dok_array"]
)
@pytest.mark.parametrize("dtype", ["bool", "uint8"])
def test_scipy_formats(kind, dtype):
    rows = (counts(100, 30) * 60).astype(dtype)
    assert_contract(anypca.fit(getattr(scipy.sparse, kind)(rows), 4), rows)


def test_torch_layouts(torch_lib):
    rows = counts(100, 30)
    with warnings.catch_warnings(action="ignore"):
        tensors = [torch_lib(rows).to_sparse_csr(), torch_lib(rows).to_sparse_csc()]
    for x in tensors:
        assert_contract(anypca.fit(x, 4), rows)


def test_duplicate_entries_add_up_and_stay_as_they_were():
    x = scipy.sparse.csr_array(([1.0, 2, 5, 7], [1, 1, 0, 1], [0, 3, 3, 4]), shape=(3, 2))
    assert_contract(anypca.fit(x), np.array([[5.0, 3], [0, 0], [0, 7]]))
    assert_array_equal(x.data, [1, 2, 5, 7])


def test_bad_input(sparse):
    rows = counts(50, 8)
    rows[31, 4] = np.inf
    with pytest.raises(ValueError, match="infinity at row 31, column 4"):
        anypca.fit(sparse(rows))
    with pytest.raises(ValueError, match="samples as rows"):
        anypca.fit(sparse(rows), feature_axis=0)
    assert anypca.fit(sparse(np.zeros((5, 3)))).rank == 0


def test_batches_of_sparse_rows(sparse):
    rows = counts(300, 70)
    batches = [sparse(batch) for batch in np.split(rows, [1, 1, 100])]
    for solver in ("auto", "krylov"):
        assert_contract(anypca.fit_batches(batches, 4, solver=solver), rows)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_tiny_matrix_is_fitted_as_a_dense_one(lib, sparse, dtype, monkeypatch):
    x, weights = sparse(rows := counts(60, 20, 0.2).astype(dtype)), np.arange(60) % 3
    monkeypatch.setattr("anypca._rows.sparse._TINY_MATRIX", _TINY_MATRIX)
    if lib.name in ("numpy", "torch"):  # a device keeps them sparse
        monkeypatch.delattr("anypca._rows.sparse.SparseRows.reduce")
    model = anypca.fit(x, 3, weights=weights, feature_names=list("abcdefghijklmnopqrst"))
    assert_contract(model, rows, weights=weights)
    assert lib.owns(model.components)
    assert model.feature_names[-1] == "t"


@pytest.mark.parametrize("shape", [(9000, 40), (40, 9000)], ids=["tall", "wide"])
def test_a_block_with_long_sums_is_multiplied_in_float64(shape):
    rows = np.zeros((9000, 40), "float32")
    rows[:4000, 0] = 0.1
    for filled, dtype in ((4000, np.float32), (5000, np.float64)):
        rows[:filled, 1] = 0.1
        source = open_rows(scipy.sparse.csr_array(rows if shape == rows.shape else rows.T))
        block = source.read_columns(slice(0, shape[1]), Preparation(np.float32))
        assert block.values.dtype == dtype


def equal_groups(sizes, width, value):
    """Each group of equal rows has `width` columns to itself."""
    blocks = [np.full((size, width), value, "float32") for size in sizes]
    return scipy.sparse.block_diag(
        [*blocks, scipy.sparse.coo_array((1, 70), dtype="float32")], "csr"
    )


@pytest.mark.parametrize("n_components", [3, 0.9999])
@pytest.mark.parametrize("value", [0.1, 1.7])
def test_small_components_beside_long_sums_of_equal_terms(n_components, value):
    x = equal_groups([4000, 4000, 100], 20, value)
    assert_contract(anypca.fit(x, n_components, solver="krylov"), x.toarray())


@pytest.mark.parametrize("value", [0.1, 1.3])
def test_a_small_component_among_columns_that_round_alike(value):
    x = equal_groups([1000, 1000, 1000, 10], 20, value)[:-1, :61]
    assert_contract(anypca.fit(x, 3, solver="covariance"), x.toarray())


def test_the_scores_of_very_full_rows():
    x = scipy.sparse.csr_array(equal_groups([100_000, 50_000], 2, 0.1).T)[:6]
    model = anypca.fit(x, 2)
    expected = (x.toarray().astype(float) - model.mean) @ model.components.T.astype(float)
    assert_allclose(model.transform(x), expected, atol=2e-5 * abs(expected).max())


def test_a_tight_tol_takes_no_further_copies_of_the_entries(monkeypatch):
    monkeypatch.setattr("anypca._linalg.numpy.NumpyEngine.block_size", 2**14)
    x = scipy.sparse.random_array((8000, 400), density=0.1, dtype="float32", rng=0)
    x = scipy.sparse.csr_array(x / np.arange(1, 401, dtype="float32"))
    tracemalloc.start()
    anypca.fit(x, 2, solver="krylov", tol=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * (x.data.nbytes + x.indices.nbytes)


def test_never_dense():
    x = scipy.sparse.random_array((30_000, 10_000), density=5e-4, rng=0) * (
        1 / np.arange(1, 10_001)
    )
    tracemalloc.start()
    anypca.fit(x, 5).transform(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30_000 * 10_000 * 8 / 40


def test_no_product_of_two_sparse_matrices_is_too_large_for_a_card(sparse, monkeypatch):
    monkeypatch.setattr("stand_ins.cusparse.MOST_TERMS", 1000)
    for rows in (counts(2000, 100, 0.02), counts(100, 2000, 0.02)):
        assert_contract(anypca.fit(sparse(rows), 50), rows)
        assert_contract(anypca.Accumulator().update(sparse(rows[:, :200])).fit(5), rows[:, :200])


def test_a_card_multiplies_dense_blocks_of_float32_entries_in_float32():
    import torch

    from stand_ins.card import Card

    rows = counts(10_000, 60).astype("float32")
    with Card("RTX 4090") as card:
        x = torch.from_numpy(rows).cuda().to_sparse()
        with card.trace() as trace:
            model = anypca.fit(x, solver="covariance")
        assert_contract(model, rows)
    assert {p.precision for p in trace.products if p.largest_operand > rows.size / 2} == {"float32"}


@pytest.mark.parametrize("solver", ["covariance", "krylov"])
def test_many_blocks_with_empty_rows_between_them(sparse, solver, monkeypatch):
    for engine in ("engine.Engine", "numpy.NumpyEngine"):
        monkeypatch.setattr(f"anypca._linalg.{engine}.block_size", 2**8)
    rows = counts(2000, 20) + (np.arange(20) == 3) * 50
    rows[:100] = rows[900:1200] = rows[-100:] = 0
    model = anypca.fit(sparse(rows), 3, solver=solver)
    assert_contract(model, rows)
    expected = (rows - rows.mean(axis=0)) @ to_numpy(model.components).T
    assert_allclose(to_numpy(model.transform(sparse(rows))), expected, atol=1e-9)


def test_rows_too_wide_to_be_made_dense_are_refused(monkeypatch):
    x = scipy.sparse.random_array((40, 600_000), density=1e-5, rng=0)
    model = anypca.fit(x, 1)
    monkeypatch.setattr("anypca._linalg.numpy.NumpyEngine.memory", lambda _: 10**8)
    with pytest.raises(ValueError, match="Making 16 sparse rows of 600000 values dense"):
        model.reconstruction_error(x)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_column_of_long_integers(lib, sparse, solver):
    if lib.name.startswith("cupy"):
        pytest.skip("CuPy's sparse matrices hold no integers")
    steps = counts(100, 12).astype("int64")
    steps[:, 4] = np.arange(100)
    x = sparse(steps + (np.arange(12) == 4) * 2**60)
    assert_contract(anypca.fit(x, 3, solver=solver), steps)


@pytest.mark.parametrize("value", [0.3, 0.7])
def test_the_equal_scores_of_a_very_long_block_are_added_in_runs(value):
    is_set = np.sort(np.random.default_rng(1).random((1_000_000, 2)) < 0.4, axis=0)
    rows = is_set * np.float32(value)
    model = anypca.fit(scipy.sparse.csr_array(rows), 1, solver="krylov")
    top = np.linalg.eigvalsh(np.cov(rows.T))[-1]
    assert_allclose(model.explained_variance**0.5, top**0.5, rtol=5e-5)


@pytest.mark.parametrize("solver", ["covariance", "krylov"])
def test_the_gradient_of_a_sparse_embedding(torch_lib, solver):
    import torch

    tokens, signal = np.arange(200) ** 2 % 90, counts(200, 12, density=0.2)
    table = torch_lib(np.zeros((90, 12))).requires_grad_()
    rows = torch.nn.functional.embedding(
        torch.tensor(tokens, device=table.device), table, sparse=True
    )
    (gradient,) = torch.autograd.grad(rows, table, torch_lib(signal))
    dense = np.eye(90)[tokens].T @ signal
    model = anypca.fit(gradient, 3, solver=solver)
    assert_contract(model, dense)
    assert_allclose(
        to_numpy(model.transform(gradient)), to_numpy(model.transform(torch_lib(dense))), atol=1e-9
    )


def test_a_card_transposes_a_sparse_matrix_once():
    import torch

    from stand_ins.card import Card

    rows = counts(500, 300, density=0.01)
    with Card() as card:
        x = torch.from_numpy(rows).cuda().to_sparse()
        with card.trace() as trace:
            assert_contract(anypca.fit(x, 5, solver="krylov"), rows)
    assert trace.conversions == 1
