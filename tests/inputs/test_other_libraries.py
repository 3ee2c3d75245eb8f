"""Arrays of libraries that are no backend, and views that a backend may misread."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import anypca
from anypca.sklearn import PCA
from contract import assert_contract, to_numpy

RNG = np.random.default_rng(0)
X = RNG.standard_normal((60, 4)) * [4, 3, 2, 1] * (RNG.random((60, 4)) < 0.7)
SCORES = anypca.fit(X, 2).transform(X)


def test_rows_of_lower_rank_than_a_block(lib):
    rows = (RNG.standard_normal((2000, 3)) @ RNG.standard_normal((3, 300))).astype("float32")
    assert_contract(anypca.fit(lib(rows), 5), rows)


def test_reversed_views(lib):
    def reversed_view(x):
        stored = lib(x[::-1])
        return lib(x) if lib.name.startswith("torch") else stored[::-1, ...]

    rows, weights = np.where(RNG.random(X.shape) < 0.05, np.nan, X), np.arange(60) % 3 * 0.5
    for x, options in ((rows, {"missing": "estimate"}), (X, {"weights": weights})):
        wanted = anypca.fit(x, 2, **options).transform(x)
        options = {k: reversed_view(v) if k == "weights" else v for k, v in options.items()}
        scores = anypca.fit(reversed_view(x), 2, **options).transform(reversed_view(x))
        assert_allclose(to_numpy(scores), wanted, atol=lib.tolerance(1e-6, 1e-3))


@pytest.mark.parametrize("kind", ["coo", "dok", "gcxs"])
def test_pydatas_sparse_arrays(kind, tmp_path):
    x = pytest.importorskip("sparse").COO(X).asformat(kind)
    model = anypca.fit(x, 2)
    model.save(tmp_path / "model")
    for each in (model, model.to(x), anypca.load(tmp_path / "model", like=x)):
        assert_allclose(each.transform(x), SCORES, atol=1e-9)
    assert_allclose(anypca.Accumulator().update(x).fit(2).transform(X), SCORES, atol=1e-9)


def test_a_model_moves_to_whatever_it_can_transform(lib):
    class Tensor:
        """As TensorFlow's, which only NumPy can read."""

        shape, dtype, device = X.shape, "<dtype: 'float32'>", "/device:CPU:0"

        def __array__(self, dtype=None, copy=None):
            return X.astype("float32")

    scores = anypca.fit(lib(X), 2).to(Tensor()).transform(Tensor())
    assert scores.dtype == np.float32
    assert_allclose(scores, SCORES, atol=1e-4)


@pytest.mark.parametrize(
    ("module", "remedy"), [("astropy.units", "to_value"), ("pint", "m_as")], ids=["astropy", "pint"]
)
def test_quantities_are_refused_with_a_way_to_drop_their_unit(module, remedy):
    x = pytest.importorskip(module).Quantity(X / 1000, "km")
    model = anypca.fit(X, 2)
    for call in (anypca.fit, model.transform, anypca.Accumulator().update, PCA().fit):
        for given in (x, list(x)):
            with pytest.raises(TypeError, match=rf'{remedy}\("m"\)'):
                call(given)
    assert_allclose(model.transform(getattr(x, remedy)("m")), SCORES, atol=1e-9)
