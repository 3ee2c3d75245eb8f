"""What an accumulator fits depends on its rows, and not on what else was done with it."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import anypca
from anypca import Accumulator

ROWS = np.array([[0.0, 0], [3, 4], [6, 9]])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_an_empty_accumulator_keeps_its_order_of_columns_in_a_merge():
    other = Accumulator(feature_names=["b", "a"]).update(ROWS[:, ::-1])
    model = Accumulator(feature_names=["a", "b"]).merge(other).update(ROWS).fit()
    assert tuple(model.feature_names) == ("a", "b")
    assert_allclose(model.mean, ROWS.mean(axis=0))


def test_decayed_weights_that_happen_to_be_whole_are_relative():
    total = Accumulator(decay=0.5).update(ROWS, [2.0] * 3).update(ROWS, [2.0] * 3)
    weights = np.repeat([1.0, 2.0], 3)
    assert_allclose(total.n_samples, weights.sum() ** 2 / (weights**2).sum())


def test_an_empty_batch_of_a_coarse_dtype_leaves_the_rank(rng):
    axes = np.linalg.qr(rng.normal(size=(5, 5)))[0]
    x = rng.normal(size=(200, 5)) * np.logspace(0, -6, 5) @ axes
    assert Accumulator().update(np.empty((0, 5), np.float16)).update(x).fit().rank == 5


@pytest.mark.filterwarnings("ignore")
def test_a_column_that_got_stuck_before_saving_becomes_constant_as_soon(rng, tmp_path):
    def go_on(total, n_batches):
        for _ in range(n_batches):
            assert total.update(np.c_[rng.normal(size=8), np.ones(8)].astype(np.float32)).n_samples
        return total

    total = go_on(Accumulator(decay=0.5).update(rng.normal(size=(8, 2)).astype(np.float32)), 40)
    total.save(path := tmp_path / "stream.safetensors")
    for resumed in (pickle.loads(pickle.dumps(total)), anypca.load(path)):
        variances = go_on(resumed, 20).fit(standardize=True).explained_variance
        assert_allclose(variances, [1, 0], atol=1e-5)


@pytest.mark.parametrize("solver", ["svd", "gram", "krylov"])
def test_values_whose_scale_overflows_are_refused(rng, solver):
    with pytest.raises(ValueError, match="largest float"):
        anypca.fit(rng.normal(size=(400, 6)) * 1e307, 2, standardize=True, solver=solver)
