"""Gradients of fits under the compilers and transforms of torch and JAX."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import anypca
from transforms import all_transforms, main_transforms

RNG = np.random.default_rng(0)
X, WEIGHTS = RNG.standard_normal((12, 5)) * [3, 2, 1.5, 1, 0.5] + 1, RNG.random(12) + 0.1


def of_rows(x, weights):
    options = {"standardize": True, "whiten": "zca", "differentiable": tracks(x)}
    model = anypca.fit(x, 3, weights=weights, **options)
    return (model.transform(x)[:4] ** 3).sum() + model.singular_values[0] + model.noise_variance


def of_svd(x):
    u, s, vh = anypca.svd(x.mT, 2, differentiable=tracks(x))
    return (((u * s) @ vh)[:2] ** 3).sum() + (u[0] ** 2).sum() + s[0]


def of_matrix(x):
    model = anypca.from_covariance(x.mT @ x, 2, mean=x[0], differentiable=tracks(x))
    return (model.transform(x) ** 2).sum() + model.explained_variance[1]


def tracks(x):
    return not isinstance(x, np.ndarray)


def differences(loss, arrays, position, step=1e-6):
    found = np.zeros(arrays[position].shape)
    for index in np.ndindex(found.shape):
        for sign in (1, -1):
            moved = [array.copy() for array in arrays]
            moved[position][index] += sign * step
            found[index] += sign * loss(*moved) / (2 * step)
    return found


@all_transforms
@pytest.mark.parametrize(("loss", "count"), [(of_rows, 2), (of_svd, 1), (of_matrix, 1)])
def test_gradients_are_the_finite_differences(transform, loss, count):
    arrays = [X, WEIGHTS][:count]
    for position, found in enumerate(transform.gradients(loss, *arrays)):
        assert_allclose(found, differences(loss, arrays, position), rtol=1e-5, atol=1e-5)


@main_transforms
def test_float32_at_ties(transform):
    """Against the formulas (xᵀx)^−½ and x·pinv(x), which have derivatives there."""
    x = np.linalg.qr(RNG.standard_normal((12, 4)))[0]

    def loss(x):
        options = {"center": False, "whiten": "zca", "correction": 11}
        white = anypca.fit(x, 4, differentiable=True, **options).transform(x)
        u = anypca.svd(x, 4, differentiable=True).U
        return (white[:5] ** 3).sum() + ((u @ u.mT)[:3] ** 3).sum()

    def formula(x):
        values, vectors = np.linalg.eigh(x.T @ x)
        white = x @ (vectors / values**0.5) @ vectors.T
        return (white[:5] ** 3).sum() + ((x @ np.linalg.pinv(x))[:3] ** 3).sum()

    (found,) = transform.gradients(loss, np.float32(x))
    assert_allclose(found, differences(formula, [x], 0), atol=1e-4)


@main_transforms
def test_whitening_by_hand_of_a_diagonal_covariance(transform):
    def loss(x):
        model = anypca.fit(x, 3, differentiable=tracks(x))
        return (model.components.mT / model.explained_variance**0.5 @ model.components)[0, 1]

    x = np.r_[np.eye(3), -np.eye(3)]
    assert_allclose(transform.gradients(loss, x)[0], differences(loss, [x], 0), atol=1e-5)


@pytest.mark.filterwarnings("ignore:`torch.jit.script_method` is deprecated")
def test_the_default_backend_of_torch_compile_and_vjp():
    torch = pytest.importorskip("torch")
    x, weights = torch.tensor(X, requires_grad=True), torch.tensor(WEIGHTS)
    expected = differences(of_rows, [X, WEIGHTS], 0)
    torch.compile(of_rows, fullgraph=True)(x, weights).backward()
    loss, pull_back = torch.func.vjp(lambda x: of_rows(x, weights), x.detach())
    for found in (x.grad, *pull_back(torch.ones_like(loss))):
        assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def test_the_gradient_of_a_mapped_fit():
    torch = pytest.importorskip("torch")
    found = torch.func.grad(lambda x: torch.vmap(of_svd)(x).sum())(torch.tensor(np.stack([X, -X])))
    assert_allclose(found[1], differences(of_svd, [-X], 0), rtol=1e-5, atol=1e-5)


CONSTANT_FITS = [
    lambda x: anypca.fit(x, 2).components,
    lambda x: anypca.svd(x, 2).Vh,
    lambda x: anypca.from_covariance(x.mT @ x, 2).components,
]


@pytest.mark.parametrize("fit", CONSTANT_FITS)
def test_without_the_option_a_fit_is_a_constant_in_torch(fit):
    torch = pytest.importorskip("torch")
    found = torch.func.grad(lambda x: (x @ fit(x).mT).sum())(torch.tensor(X))
    assert_allclose(found, np.tile(fit(X).sum(axis=0), (12, 1)))


@pytest.mark.parametrize("fit", CONSTANT_FITS)
def test_jax_asks_which_is_meant(fit):
    jax = pytest.importorskip("jax")
    with pytest.raises(TypeError, match=r"differentiable=True.*stop_gradient"):
        jax.grad(jax.jit(lambda x: (x @ fit(x).mT).sum()))(X)
    found = jax.grad(lambda x: (x @ fit(jax.lax.stop_gradient(x)).mT).sum())(X)
    assert_allclose(found, np.tile(fit(X).sum(axis=0), (12, 1)), atol=1e-5)


@pytest.mark.parametrize("name", ["torch.func", "jax"])
def test_second_derivatives_are_refused(name):
    grad = pytest.importorskip(name).grad
    x = pytest.importorskip("torch" if name != "jax" else "jax.numpy").asarray(np.float32(X))
    with pytest.raises((RuntimeError, TypeError), match="first derivatives only"):
        grad(lambda x: (grad(of_svd)(x) ** 2).sum())(x)


def test_an_exported_program_runs_in_a_process_that_imports_anypca(tmp_path):
    torch = pytest.importorskip("torch")

    class Variances(torch.nn.Module):
        def forward(self, x):
            return anypca.fit(x, 2).singular_values

    rows = {"x": {0: torch.export.Dim("rows", min=5)}}
    program = torch.export.export(Variances(), (torch.tensor(X),), dynamic_shapes=rows)
    torch.export.save(program, path := tmp_path / "program.pt2")
    code = (
        "import anypca.torch.operators, torch;"
        f"print(*torch.export.load({str(path)!r}).module()(torch.eye(9, 5).double()).tolist())"
    )
    found = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert_allclose(np.float64(found), [1, 1])


def test_a_mapped_gradient_stays_on_its_device(torch_lib):
    torch = pytest.importorskip("torch")
    x, weights = torch_lib(np.stack([X, 2 * X])), torch_lib(WEIGHTS)
    found = torch.vmap(torch.func.grad(of_rows), (0, None))(x, weights)
    assert found.device == x.device
    assert_allclose(found[0].cpu(), differences(of_rows, [X, WEIGHTS], 0), rtol=1e-5, atol=1e-5)


def test_a_compiled_step_under_autocast_has_the_eager_gradient():
    torch = pytest.importorskip("torch")
    layer, x = torch.nn.Linear(5, 4), torch.tensor(np.float32(X))

    def step(x):
        with torch.autocast("cpu", torch.bfloat16):
            features = layer(x)
            zca = anypca.fit(features, 4, whiten="zca", differentiable=True)
            return (zca.transform(features) ** 3).sum()

    compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
    found, expected = (torch.autograd.grad(f(x), layer.weight)[0] for f in (compiled, step))
    assert_allclose(found, expected, atol=1e-4 * float(expected.abs().max()))
    with torch.inference_mode():
        assert_allclose(compiled(x), step(x), rtol=1e-5)
