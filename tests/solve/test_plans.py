"""A plan has room for what it takes on, or the fit is refused before it has cost much."""

import numpy as np
import pytest
import scipy.sparse

import anypca
from anypca._linalg import HOST
from anypca._linalg.rates import CONSUMER_RATES, DATA_CENTRE_RATES
from anypca._rows.opening import open_rows
from anypca._rows.passes import PassLog
from anypca._solve.choice import SOLVERS, choose
from anypca._solve.contract import Contract
from anypca._solve.pairs import Request
from contract import assert_contract, with_spectrum

MIB = 2**20


def leave(monkeypatch, size_in_bytes):
    monkeypatch.setattr(type(HOST), "memory", lambda _: size_in_bytes)


@pytest.fixture
def passes(monkeypatch):
    """Gains an item for each pass over the data."""
    begun, begin = [], PassLog.begin
    monkeypatch.setattr(PassLog, "begin", lambda log: begun.append(log) or begin(log))
    return begun


@pytest.fixture
def eigh_sizes(monkeypatch):
    """Of all decompositions, on a device that can take none wider than 200."""
    sizes, eigh = [], np.linalg.eigh
    monkeypatch.setattr(np.linalg, "eigh", lambda m: sizes.append(m.shape[-1]) or eigh(m))
    monkeypatch.setattr(HOST.decompose, "widest_eigh", 200)
    return sizes


def sparse_with_scales(scales, n=20_000):
    """Column j holds ±scales[j] in two rows of its own, so its variance is known."""
    d = len(scales)
    rows, columns = np.arange(2 * d) % n, np.arange(2 * d) // 2
    return scipy.sparse.csr_array((np.outer(scales, [1, -1]).ravel(), (rows, columns)), (n, d))


def test_a_share_is_not_refused_for_components_that_it_does_not_need(monkeypatch):
    leave(monkeypatch, 100 * MIB)
    model = anypca.fit(sparse_with_scales(np.r_[300, 250, 200, np.ones(9997)]), 0.9)
    np.testing.assert_allclose(model.explained_variance * 19_999 / 2, np.r_[300, 250, 200] ** 2)


def test_a_share_finds_the_copies_of_an_eigenvalue_before_it_gives_up(monkeypatch):
    leave(monkeypatch, 150 * MIB)
    x = sparse_with_scales(np.r_[np.full(30, 1000), np.linspace(1, 0.5, 9970)])
    assert anypca.fit(x, 0.89).n_components == 27


@pytest.mark.parametrize("decay", [0, 0.5])
def test_a_share_that_needs_too_many_components_is_refused_early(monkeypatch, passes, decay):
    leave(monkeypatch, 100 * MIB)
    scales = np.linspace(1, 0.5, 10_000) * np.arange(1, 10_001) ** -decay
    with pytest.raises(
        ValueError, match=r"share takes at least \d+ comp.* memory.* Lower the share"
    ):
        anypca.fit(sparse_with_scales(scales), 0.9)
    assert len(passes) < 25


def test_a_share_of_wide_data_is_refused_before_its_components_are_lifted(monkeypatch):
    leave(monkeypatch, 30 * MIB)
    monkeypatch.delattr("anypca._rows.operator.Operator.lift")
    x = scipy.sparse.random_array((200, 50_000), density=1e-3, rng=0)
    with pytest.raises(ValueError, match="share takes at least"):
        anypca.fit(x, 0.9)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(100_000, 100, 40), (100_000, 40, 100)])
def test_a_batch_that_is_too_large_is_refused_before_it_is_read(monkeypatch, passes, solver, shape):
    leave(monkeypatch, 500 * MIB)
    x = np.broadcast_to(np.eye(*shape[1:], dtype="float32"), shape)
    with pytest.raises(ValueError, match=r"memory.* a part of the batch"):
        anypca.fit(x, batch_dims=1, solver=solver)
    assert not passes


def test_small_components_with_no_room_to_refine_them_take_another_solver(monkeypatch):
    x = with_spectrum(800, 600, "flat") * np.r_[np.ones(100), np.full(500, 1e-8)]
    leave(monkeypatch, 45 * MIB)
    with pytest.raises(ValueError, match="need refining"):
        anypca.fit(x, 150, solver="covariance")
    model = anypca.fit(x, 150)
    assert_contract(model, x)


@pytest.mark.parametrize("solver", ["auto", "covariance", "gram"])
def test_a_matrix_that_is_too_wide_for_eigh_is_iterated_on(eigh_sizes, solver):
    x = np.random.default_rng(0).standard_normal((320, 300)).astype("float32")
    assert_contract(anypca.fit(x, 10, solver=solver), x)
    assert max(eigh_sizes) <= 200


@pytest.mark.parametrize("solver", SOLVERS)
def test_all_components_of_too_wide_a_matrix_are_refused_at_once(eigh_sizes, passes, solver):
    with pytest.raises(ValueError, match=r"limit of 200.* CPU"):
        anypca.fit(with_spectrum(320, 300, "harmonic"), solver=solver)
    assert not passes


def test_a_known_covariance_that_is_too_wide_for_eigh(eigh_sizes):
    variances = 1 / np.arange(1, 301)
    model = anypca.from_covariance(np.diag(variances), 5)
    np.testing.assert_allclose(model.explained_variance, variances[:5])
    with pytest.raises(ValueError, match="limit of 200"):
        anypca.from_covariance(np.diag(variances))
    assert max(eigh_sizes) <= 200


@pytest.mark.parametrize(
    ("rates", "solver"), [(DATA_CENTRE_RATES, "covariance"), (CONSUMER_RATES, "krylov")]
)
def test_float64_is_priced_by_the_rates_of_the_device(monkeypatch, rates, solver):
    monkeypatch.setattr(type(HOST), "rates", rates)
    source = open_rows(np.broadcast_to(0.0, (100_000, 1500)))
    assert choose(source, Request(5, Contract.of(2.0**-52)), "auto").solver == solver
