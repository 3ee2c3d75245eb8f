import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import anypca

RNG = np.random.default_rng(0)
ROWS = RNG.laplace(size=(3, 40, 4)).astype("float32") * np.float32([4, 3, 2, 1]) + 1


@pytest.mark.parametrize(
    "fit",
    [
        lambda x: anypca.fit(x, whiten="zca"),
        lambda x: anypca.fit(x, 2, weights=np.linspace(1, 2, len(x)), standardize=True),
        lambda x: anypca.fit_ica(x, 2),
    ],
    ids=["zca", "weighted", "ica"],
)
def test_a_refit_is_not_traced_again(fit):
    traces, x = [], ROWS[2]

    @jax.jit
    def scores(model, x):
        traces.append(1)
        return model.transform(x)

    for rows in (ROWS[0], ROWS[1, :33] * np.float32([1, 1, 1, 0])):  # of another length and rank
        model = fit(rows)
        assert_allclose(scores(model, x), model.transform(x), atol=1e-4)
    assert len(traces) == 1


def test_methods_of_a_traced_model():
    x = ROWS[0]
    model = anypca.fit(x, 3)

    def use(model, x):
        white = model.truncate(2).whitened(0.75, 0.1)
        edited = model.remove(x, [2, 0]), model.project(x), white.inverse_transform(x[:, :2])
        return *edited, *white.affine(), model.reconstruction_error(x), model.singular_values

    for traced, eager in zip(jax.jit(use)(model, x), use(model, x), strict=True):
        assert_allclose(traced, eager, atol=1e-4)
    half = jax.tree.map(lambda leaf: leaf.astype(jnp.bfloat16), model)
    assert_allclose(half.transform(x), model.transform(x), atol=0.1)
    gradient = jax.jit(jax.grad(lambda model, x: model.transform(x).sum()))(model, x)
    assert_allclose(gradient.mean, -len(x) * model.components.sum(0), atol=1e-4)


def test_a_model_of_jax_arrays_meets_rows_that_are_not_traced():
    model, x = anypca.fit(ROWS[0], 2), jnp.asarray(ROWS[1])
    scores = jax.jit(lambda model: model.transform(x))(model.to(x))
    assert_allclose(scores, model.transform(ROWS[1]), atol=1e-5)


def test_a_model_comes_out_of_jit_whole(tmp_path):
    model = anypca.fit(ROWS[0], 3, whiten=True)
    jax.jit(lambda model: model.truncate(2))(model).save(tmp_path / "model")
    back = anypca.load(tmp_path / "model")
    assert (back.rank, back.n_samples, back.diagnostics.solver) == (2, 40, "unknown")
    assert_allclose(back.transform(ROWS[1]), model.transform(ROWS[1])[:, :2], atol=1e-5)


def test_vmap_over_a_batch_and_trees_of_other_things():
    x, batch = ROWS, anypca.fit(ROWS, 2, batch_dims=1, whiten=True)
    scores = jax.jit(jax.vmap(lambda model, x: model.transform(x)))(batch, x)
    assert_allclose(scores, batch.transform(x), atol=1e-5)
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), batch[1], batch[0])
    assert_allclose(stacked[1].transform(x[0]), scores[0], atol=1e-5)
    assert jax.eval_shape(lambda model: model, batch).mean.shape == (3, 4)
    assert jax.tree.map(np.linalg.norm, batch).components == pytest.approx(6**0.5)
