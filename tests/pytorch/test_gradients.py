import numpy as np
import pytest
import torch
from torch.autograd import gradcheck

import anypca
from anypca._pca.gradient import attach_covariance_gradients
from stand_ins.card import Card


def variable(torch_lib, *shape, seed=0):
    return torch_lib(np.random.default_rng(seed).standard_normal(shape) + 1).requires_grad_()


def outputs(model, x):
    names = "components singular_values explained_variance_ratio mean scale noise_variance"
    arrays = [getattr(model, name) for name in names.split()]
    return torch.cat([a.flatten() for a in (*arrays, model.inverse_transform(model.transform(x)))])


def test_transform_and_its_inverse(torch_lib):
    x = variable(torch_lib, 12, 5)
    model = anypca.fit(x, 3, whiten=True, standardize=True)
    assert gradcheck(model.transform, x)
    assert gradcheck(model.reconstruction_error, x)
    assert gradcheck(model.inverse_transform, variable(torch_lib, 4, 3))
    jacobian = model.components / model.scale / model.explained_variance[:, None].sqrt()
    torch.testing.assert_close(torch.func.jacrev(model.transform)(x[0]), jacobian)


def test_a_large_transform(torch_lib):
    x = variable(torch_lib, 100_000, 5)
    model = anypca.fit(x, 2)
    model.transform(x)[:, 0].sum().backward()
    torch.testing.assert_close(x.grad, model.components[0].expand_as(x))


def test_a_large_transform_of_constants_inside_torch_func(torch_lib):
    x = variable(torch_lib, 100_000, 5).detach()
    model = anypca.fit(x, 2)
    gradient = torch.func.grad(lambda w: model.transform(x)[0] @ w)(torch_lib([1.0, 1.0]))
    torch.testing.assert_close(gradient, model.transform(x[0]))


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((9, 4), {}),
        ((9, 4), {"standardize": True, "whiten": True}),
        ((9, 4), {"center": False, "standardize": True, "correction": 0}),
        ((4, 9), {"whiten": True}),
        ((2, 3, 2, 3), {"batch_dims": 1, "feature_axis": 1}),
    ],
    ids=str,
)
def test_through_the_fit(torch_lib, shape, options):
    def function(x):
        return outputs(anypca.fit(x, 2, differentiable=True, **options), x)

    assert gradcheck(function, variable(torch_lib, *shape), fast_mode=True)


def test_through_weights_and_past_padding(torch_lib):
    x, weights = (
        variable(torch_lib, 9, 4),
        variable(torch_lib, 9, seed=1).detach().abs().requires_grad_(),
    )

    def function(x, weights):
        padded = torch.cat([x, torch.full_like(x, torch.nan)])
        mask = torch.cat([weights, torch.zeros_like(weights)])
        return outputs(anypca.fit(padded, 0.8, weights=mask, differentiable=True), x)

    assert gradcheck(function, (x, weights), fast_mode=True)


def test_discarded_eigenvalues_that_tie(torch_lib):
    x = (variable(torch_lib, 12, 5) * torch_lib([1, 1, 1, 0, 0])).detach().requires_grad_()
    assert gradcheck(lambda x: anypca.fit(x, 1, differentiable=True).components, x)
    outputs(anypca.fit(x, differentiable=True, whiten=True, standardize=True), x).sum().backward()
    assert x.grad.isfinite().all()


def test_the_span_of_kept_eigenvalues_that_tie(torch_lib):
    axes = np.diag([3.0, 3, 1, 0.5])
    x = torch_lib(np.r_[axes, -axes]).requires_grad_()

    def projector(x):
        components = anypca.fit(x, 2, differentiable=True).components
        return components.mT @ components

    assert gradcheck(projector, x)


def test_half_precision_under_autocast(torch_lib):
    x = variable(torch_lib, 50, 4).detach().bfloat16().requires_grad_()
    exact = x.detach().double().requires_grad_()
    with torch.autocast(x.device.type, torch.bfloat16):
        anypca.fit(x, 2, differentiable=True).explained_variance[0].backward()
    torch.linalg.eigvalsh(torch.cov(exact.T))[-1].backward()
    torch.testing.assert_close(x.grad, exact.grad.bfloat16())


def test_what_cannot_be_differentiated(torch_lib):
    with pytest.raises(TypeError, match="dense torch tensor"):
        anypca.fit(np.eye(3), differentiable=True)
    x = variable(torch_lib, 9, 4)
    top = anypca.fit(x, differentiable=True).explained_variance[0]
    with pytest.raises(RuntimeError, match="first derivatives only"):
        torch.autograd.grad(top, x, create_graph=True)


@pytest.mark.parametrize("kind", [None, "counts", "relative"])
def test_gradients_follow_the_kind_of_weights(torch_lib, kind):
    x = variable(torch_lib, 9, 4)
    weights = (variable(torch_lib, 9, seed=1).detach().abs() + 0.1).requires_grad_()

    def function(x, weights):
        options = {"weights": weights, "weight_kind": kind, "standardize": True}
        return outputs(anypca.fit(x, 2, differentiable=True, **options), x)

    assert gradcheck(function, (x, weights), fast_mode=True)
    (slopes,) = torch.autograd.grad(function(x, weights).sum(), weights)
    assert (abs(slopes @ weights) < 1e-9) == (kind != "counts")  # whether their scale is idle


def test_whole_weights_give_the_gradients_of_repeated_rows(torch_lib):
    x, counts = variable(torch_lib, 6, 3), [1, 3, 0, 2, 1, 4]
    repeated = x[np.repeat(np.arange(6), counts).tolist()]
    weighted = anypca.fit(x, 2, weights=counts, differentiable=True)
    (ours,) = torch.autograd.grad(weighted.explained_variance[0], x)
    (theirs,) = torch.autograd.grad(torch.linalg.eigvalsh(torch.cov(repeated.T))[-1], x)
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("standardize", [False, True])
def test_through_a_covariance_matrix(torch_lib, standardize):
    def function(x):
        matrix, mean = torch.cov(x.T), x.mean(dim=0)
        full = anypca.from_covariance(matrix, mean=mean, n_samples=9, standardize=standardize)
        return outputs(attach_covariance_gradients(full, 2, matrix, mean), x)

    assert gradcheck(function, variable(torch_lib, 9, 4), fast_mode=True)


@pytest.mark.parametrize("standardize", [False, True])
def test_a_fit_is_refused_unless_its_backward_pass_has_room(standardize):
    rows = torch.from_numpy(np.random.default_rng(0).standard_normal((30_000, 32), "float32"))

    def differentiate(card):
        x = rows.cuda().requires_grad_()
        with card.trace() as trace:
            model = anypca.fit(x, 4, standardize=standardize, differentiable=True)
            (model.components.sum() + model.total_variance + model.scale.sum()).backward()
        return trace.peak

    with Card() as card:
        peak = differentiate(card)
    with Card(free_memory=rows.nbytes + peak - 1) as card, pytest.raises(ValueError, match="needs"):
        differentiate(card)
