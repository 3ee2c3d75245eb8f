import weakref
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck

import anypca
from contract import with_spectrum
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


def test_a_tie_with_a_discarded_value_leaves_a_moderate_gradient(torch_lib):
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(400, 400))).Q
    matrix = torch_lib(axes * np.r_[3, 2, 1, 1, np.full(396, 0.1)] @ axes.T).requires_grad_()
    direction = torch_lib(rng.normal(size=(3, 400)))
    (anypca.from_covariance(matrix, 3, differentiable=True).components * direction).sum().backward()
    assert matrix.grad.norm() < direction.norm() / 0.9  # over the least gap that is no tie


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
        options = {"mean": mean, "n_samples": 9, "standardize": standardize}
        return outputs(anypca.from_covariance(matrix, 2, differentiable=True, **options), x)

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


def with_variances(variances, n=12, seed=0):
    """Rows whose covariance has these eigenvalues, along random axes."""
    rng, d = np.random.default_rng(seed), len(variances)
    left = rng.standard_normal((n, d))
    left = np.linalg.qr(left - left.mean(axis=0))[0] * (n - 1) ** 0.5
    return left * np.sqrt(variances) @ np.linalg.qr(rng.standard_normal((d, d)))[0]


def slopes_of_zca(rows, k, power, eps, probe, step=1e-5):
    """Central differences of a loss, by NumPy alone."""

    def loss(x):
        values, vectors = np.linalg.eigh(np.cov(x.T))
        values, vectors = values[-k:], vectors[:, -k:]
        return np.sum(probe * ((x - x.mean(0)) @ vectors * (values + eps) ** -power @ vectors.T))

    nudges = step * np.eye(rows.size).reshape(-1, *rows.shape)
    return np.reshape([loss(rows + h) - loss(rows - h) for h in nudges], rows.shape) / (2 * step)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("k", "power", "eps"), [(5, 0.5, 0), (4, 0.5, 0.1), (4, 0.25, 0), (5, 1, 0.5)]
)
def test_zca_where_variances_tie_or_nearly_tie(torch_lib, k, power, eps, dtype):
    probe = np.random.default_rng(1).standard_normal((12, 5))
    for gap in (0, 1e-12, 1e-9, 1e-7, 3e-6, 2e-5, 1e-4, 1e-3, 1e-1):
        rows = with_variances([*(1 + gap * np.arange(4)), 1 if k == 5 else 0.3]).astype(dtype)
        x = torch_lib(rows).requires_grad_()
        model = anypca.fit(x, k, differentiable=True).whitened(power, eps, zca=True)
        (model.transform(x) * torch_lib(probe, dtype)).sum().backward()
        expected = slopes_of_zca(rows.astype(float), k, power, eps, probe)
        error = np.linalg.norm(x.grad.cpu().numpy() - expected) / np.linalg.norm(expected)
        assert error < (1e-5 if dtype == np.float32 else 1e-8), gap


def zca(model):
    return model.whitened(zca=True)


def flipped(model):
    signs = torch.tensor([[1], [-1], [1], [-1]], device=model.components.device)
    return model.align_to(replace(model, components=model.components.detach() * signs))


AT_A_TIE = {
    "the argument": lambda x, fit: fit(x, whiten="zca").transform(x),
    "the inverse": lambda x, fit: zca(fit(x)).inverse_transform(x),
    "affine": lambda x, fit: zca(fit(x)).affine(),
    "truncated": lambda x, fit: zca(fit(x).truncate(3)).transform(x),
    "aligned": lambda x, fit: zca(flipped(fit(x))).transform(x),
    "standardised": lambda x, fit: zca(fit(x, standardize=True)).transform(x),
    "a member": lambda x, fit: zca(fit(torch.stack([2 * x, x]), batch_dims=1)[1]).transform(x),
    "a covariance": lambda x, fit: zca(
        anypca.from_covariance(x.T.cov(), differentiable=True)
    ).transform(x),
    "the span": lambda x, fit: fit(x, 3).remove(x),
    "the effective rank": lambda x, fit: anypca.stats.effective_rank(fit(x)),
    "distances of white scores": lambda x, fit: fit(x, 3, whiten=True).transform(x).square().sum(1),
}


@pytest.mark.parametrize("case", AT_A_TIE)
def test_every_way_to_whiten_at_a_tie(torch_lib, case):
    variances = [1, 1, 1, 1 if case == "standardised" else 0.3]
    x = torch_lib(with_variances(variances)).requires_grad_()
    fit = partial(anypca.fit, differentiable=True)
    assert gradcheck(lambda x: AT_A_TIE[case](x, fit), x, fast_mode=True)


def function_of_covariance(model, function):
    return model.components.mT * function(model.explained_variance) @ model.components


def white_scores(model, x):
    return (x - model.mean) @ model.components.mT / model.explained_variance.sqrt()


def inverse_root(matrix):
    """By the iteration of Denman and Beavers, which is smooth where eigenvalues tie."""
    root, inverse = matrix, torch.eye(len(matrix), dtype=matrix.dtype)
    for _ in range(12):
        root, inverse = (root + inverse.inverse()) / 2, (inverse + root.inverse()) / 2
    return inverse


def inner_products(x, covariance):
    return (x - x.mean(0)) @ covariance.inverse() @ (x - x.mean(0)).T


# Each function of a model's arrays and of rows, and the same function of their covariance.
BY_HAND = {
    "ZCA": (lambda m, x: function_of_covariance(m, torch.rsqrt), lambda c, x: inverse_root(c)),
    "ridge ZCA": (
        lambda m, x: function_of_covariance(m, lambda v: (v + 0.37).rsqrt()),
        lambda c, x: inverse_root(c + 0.37 * torch.eye(len(c))),
    ),
    "covariance": (lambda m, x: function_of_covariance(m, lambda v: v), lambda c, x: c),
    "white scores": (
        lambda m, x: white_scores(m, x) @ white_scores(m, x).T,
        lambda c, x: inner_products(x, c),
    ),
    "log density": (
        lambda m, x: white_scores(m, x).square().sum(1) + m.explained_variance.log().sum(),
        lambda c, x: inner_products(x, c).diagonal() + c.logdet(),
    ),
    "beside the model's": (
        lambda m, x: torch.cat([function_of_covariance(m, torch.rsqrt), zca(m).affine()[0]]),
        lambda c, x: inverse_root(c).repeat(2, 1),
    ),
    "the model's distances": (
        lambda m, x: m.mahalanobis(x) - m.log_likelihood(x),
        lambda c, x: 1.5 * inner_products(x, c).diagonal() + c.logdet() / 2,
    ),
}


def error_by_hand(x, cases, of_matrix=False):
    """Of the gradient of a loss with a term for each case."""
    exact, rng = x.detach().cpu().double().requires_grad_(), np.random.default_rng(1)
    if of_matrix:
        model = anypca.from_covariance(x.T.cov(), mean=x.mean(0), differentiable=True)
    else:
        model = anypca.fit(x, differentiable=True)
    loss = 0
    for ours, theirs in (BY_HAND[case] for case in cases):
        probe = torch.from_numpy(rng.standard_normal((result := ours(model, x)).shape))
        loss = loss + (result * probe.to(x.device)).sum()
        (theirs(exact.T.cov(), exact) * probe).sum().backward()
    return (torch.autograd.grad(loss, x)[0].cpu() - exact.grad).norm() / exact.grad.norm()


@pytest.mark.parametrize("case", BY_HAND)
@pytest.mark.parametrize("count", [2, 3, 4, 7])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_whitening_by_hand_where_variances_tie_or_nearly_tie(torch_lib, case, count, dtype):
    for i, gap in enumerate((0, 0, 1e-9, 1e-6, 2e-5, 1e-3)):
        rows = with_variances([*(1 + gap * np.arange(count)), 0.3], seed=i)
        error = error_by_hand(torch_lib(rows, dtype).requires_grad_(), [case], of_matrix=i % 2)
        assert error < (2e-3 if dtype == np.float32 else 1e-6), gap


@pytest.mark.parametrize("fit", [anypca.fit, lambda x, **o: anypca.from_covariance(x.T.cov(), **o)])
def test_whitening_by_hand_of_a_diagonal_covariance(torch_lib, fit):
    """The Jacobian takes one entry at a time, and most lie off the diagonal."""
    x = torch_lib(np.r_[np.eye(3), -np.eye(3)]).requires_grad_()
    assert gradcheck(lambda x: function_of_covariance(fit(x, differentiable=True), torch.rsqrt), x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("count", [2, 3, 7])
@pytest.mark.parametrize("cases", [("ZCA", "covariance"), ("covariance", "the model's distances")])
def test_a_loss_by_hand_that_a_tie_leaves_undetermined_is_refused(torch_lib, cases, count, dtype):
    tied, near = (
        torch_lib(with_variances(np.r_[1 - gap * np.arange(count), 0.5]), dtype).requires_grad_()
        for gap in (0, 1e-4)
    )
    with pytest.raises(RuntimeError, match=r"variances are equal.*model.whitened"):
        error_by_hand(tied, cases)
    assert error_by_hand(near, cases) < 1e-2  # the loss's own rounding, over the gap


@pytest.mark.parametrize("shape", [(400, 150), (150, 400)], ids=str)
@pytest.mark.parametrize("kind", ["harmonic", "steep"])
def test_few_components_of_many_in_float32(torch_lib, shape, kind):
    """The host iterates for what the discarded components add, and a card decomposes them."""
    x = torch_lib(with_spectrum(*shape, kind) + 0.1, np.float32).requires_grad_()
    exact = x.detach().double().requires_grad_()
    probe = variable(torch_lib, shape[1], shape[1]).detach()
    ours = anypca.fit(x, 6, differentiable=True).components.double()
    theirs = torch.linalg.svd(exact - exact.mean(0), full_matrices=False).Vh[:6]
    for components in (ours, theirs):
        (components @ probe * components).sum().backward()
    assert (x.grad - exact.grad).norm() < 1e-3 * exact.grad.norm()


@pytest.mark.parametrize("center", [False, True])
def test_through_weights_of_standardised_rows_and_of_one(torch_lib, center):
    x, weights = variable(torch_lib, 2, 9, 4), torch_lib(np.ones(9)).requires_grad_()

    def function(x, weights):
        options = {"weights": weights, "weight_kind": "counts", "center": center}
        model = anypca.fit(x, 2, batch_dims=1, standardize=True, differentiable=True, **options)
        return outputs(model, x)

    assert gradcheck(function, (x, weights), fast_mode=True)


def test_the_rows_are_freed_by_the_backward_pass(torch_lib):
    rows = variable(torch_lib, 9, 4) * 2
    model, alive = anypca.fit(rows, 2, differentiable=True), weakref.ref(rows)
    del rows
    model.components.sum().backward()
    assert alive() is None


@pytest.mark.parametrize("zca", [False, True])
@pytest.mark.parametrize("d", [64, 256])
def test_ridge_whitening_of_few_rows_in_float32(torch_lib, d, zca):
    rows = np.random.default_rng(0).standard_normal((32, d)) / np.arange(1, d + 1)
    x = torch_lib(rows, np.float32).requires_grad_()
    exact = x.detach().cpu().double().requires_grad_()
    lower = torch.linalg.cholesky(exact.T.cov() + 1e-6 * torch.eye(d, dtype=torch.float64))
    for white in (
        anypca.fit(x, differentiable=True).whitened(eps=1e-6, zca=zca).transform(x),
        torch.linalg.solve_triangular(lower, (exact - exact.mean(0)).T, upper=False).T,
    ):
        torch.cosine_similarity(white[:16], white[16:]).mean().backward()
    assert (x.grad.cpu() - exact.grad).norm() < 3e-3 * exact.grad.norm()


@pytest.mark.parametrize("standardize", [False, True])
def test_ridge_zca_of_new_rows_outside_the_span(torch_lib, standardize):
    def function(x, new):
        model = anypca.fit(x, standardize=standardize, differentiable=True)
        model = model.whitened(eps=0.1, zca=True)
        return model.transform(new), model.inverse_transform(new), *model.affine()

    rows = variable(torch_lib, 4, 9), variable(torch_lib, 3, 9, seed=1)
    assert gradcheck(function, rows, fast_mode=True)


def polar(x):
    """By Newton's iteration, which is smooth where singular values tie."""
    for _ in range(12):
        x = (x + torch.linalg.pinv(x).mT) / 2
    return x


# Each function of an SVD, and the same function of its matrix.
OF_AN_SVD = {
    "left span": (lambda u, s, vh: u @ u.mT, lambda x: x @ torch.linalg.pinv(x)),
    "polar": (lambda u, s, vh: u @ vh, polar),
    "product": (lambda u, s, vh: u * s @ vh, lambda x: x),
    "inverse": (lambda u, s, vh: vh.mT / s @ u.mT, torch.linalg.pinv),
    "cube": (lambda u, s, vh: u * s**3 @ vh, lambda x: x @ x.mT @ x),
    "left Gram": (lambda u, s, vh: u * s**2 @ u.mT, lambda x: x @ x.mT),
    "right root": (lambda u, s, vh: vh.mT * s @ vh, lambda x: polar(x).mT @ x),
    "polar and a norm": (lambda u, s, vh: u @ vh * s.norm(), lambda x: polar(x) * x.norm()),
    "product and a span": (
        lambda u, s, vh: torch.cat([(u * s @ vh).flatten(), (u @ u.mT).flatten()]),
        lambda x: torch.cat([x.flatten(), (x @ torch.linalg.pinv(x)).flatten()]),
    ),
}


@pytest.mark.parametrize("case", OF_AN_SVD)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_svd_where_values_tie_or_nearly_tie(torch_lib, case, dtype):
    ours, theirs = OF_AN_SVD[case]
    for gap, turned in zip((0, 0, 1e-9, 1e-6, 1e-4, 1e-2), [False, True] * 3, strict=True):
        rows = with_variances([*(1 + gap * np.arange(4)) ** 2, 0.3]).astype(dtype)
        x = torch_lib(rows.T if turned else rows).requires_grad_()
        exact = x.detach().cpu().double().requires_grad_()
        for result in (ours(*anypca.svd(x, 5, differentiable=True)), theirs(exact)):
            probe = np.random.default_rng(1).standard_normal(result.shape)
            (result * torch.from_numpy(probe).to(result.device)).sum().backward()
        error = (x.grad.cpu() - exact.grad).norm() / exact.grad.norm().clip(min=1)
        assert error < (1e-3 if dtype == np.float32 else 1e-6), gap


def errors_of_a_sum(x, cases, is_shared=True):
    """Of the gradient of a loss with a term for each case, from one `svd` or from one for each."""
    exact, rng = x.detach().cpu().double().requires_grad_(), np.random.default_rng(1)
    shared, loss = anypca.svd(x, min(x.shape), differentiable=True), 0
    for ours, theirs in (OF_AN_SVD[case] for case in cases):
        result = ours(*(shared if is_shared else anypca.svd(x, min(x.shape), differentiable=True)))
        probe = torch.from_numpy(rng.standard_normal(result.shape))
        loss = loss + (result * probe.to(result.device)).sum()
        (theirs(exact) * probe).sum().backward()
    return (torch.autograd.grad(loss, x)[0].cpu() - exact.grad).norm() / exact.grad.norm()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("count", [2, 3, 4, 6])
@pytest.mark.parametrize(
    "cases", [("product", "polar"), ("left Gram", "left span"), ("cube", "inverse", "right root")]
)
def test_a_loss_that_a_tie_leaves_undetermined_is_refused(torch_lib, cases, count, dtype):
    tied, near, apart = (
        torch_lib(with_variances(np.r_[1 - gap * np.arange(count), 0.5]), dtype).requires_grad_()
        for gap in (0, 5e-5, 1e-2)
    )
    with pytest.raises(RuntimeError, match=r"values are equal.*svd once for each"):
        errors_of_a_sum(tied, cases)
    assert errors_of_a_sum(tied, cases, is_shared=False) < 1e-3
    assert errors_of_a_sum(apart, cases) < 1e-3
    assert errors_of_a_sum(near, cases) < 1e-2  # the loss's own rounding, over the gap


@pytest.mark.parametrize("case", OF_AN_SVD)
@pytest.mark.parametrize("values", [[1, 1, 0.5], [2, 2, 2], [1, 1, 0.5, 0.5]], ids=str)
def test_an_svd_of_a_diagonal_matrix_with_a_tie(torch_lib, case, values):
    """The Jacobian takes one entry at a time, and most send nothing to the singular values."""
    ours, theirs = OF_AN_SVD[case]
    x = torch_lib(np.eye(5, len(values)) * values)
    jacobian = torch.autograd.functional.jacobian
    mine = jacobian(lambda x: ours(*anypca.svd(x, len(values), differentiable=True)), x)
    torch.testing.assert_close(mine.cpu(), jacobian(theirs, x.cpu()))


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("cases", [("product", "left span"), ("polar and a norm", "left span")])
def test_a_sum_of_usual_losses_where_only_two_values_tie(torch_lib, cases, turned):
    rows = with_variances([1, 1, 0.5, 0.3])
    assert errors_of_a_sum(torch_lib(rows.T if turned else rows).requires_grad_(), cases) < 1e-9


@pytest.mark.parametrize("variances", [[1, 1, 0.5, 0.3, 0.1], [1, 1, 1, 1, 0.1]])
@pytest.mark.parametrize(
    "product",
    [
        lambda u, s, vh: u * s @ vh,
        lambda u, s, vh: u @ torch.diag(s) @ vh,
        lambda u, s, vh: (u * s.sqrt()) @ (s.sqrt()[:, None] * vh),
        lambda u, s, vh: (u * s).bfloat16() @ vh.bfloat16(),
    ],
)
def test_rounding_in_a_loss_is_not_refused_at_a_tie(torch_lib, product, variances):
    """The residual is orthogonal to the vectors, so their gradients are all rounding."""
    x = torch_lib(with_variances(variances), np.float32).requires_grad_()
    residual = x - product(*anypca.svd(x, 4, differentiable=True))
    residual.square().sum().backward()
    assert (x.grad - 2 * residual).norm() < 0.05 * x.grad.norm()


def test_the_spectral_norm_has_a_subgradient_at_a_tie(torch_lib):
    x = torch_lib(with_variances([1, 1, 1, 1])).requires_grad_()
    u, s, vh = anypca.svd(x, 4, differentiable=True)
    s[0].backward()
    assert torch.allclose(x.grad, u[:, :1] @ vh[:1])


def test_a_batch_of_truncated_svds_with_a_tie(torch_lib):
    x = torch_lib([with_variances([2, 2, 0.5, 0.3], seed=seed) for seed in (0, 1)]).requires_grad_()

    def nearest(power, x):
        u, s, vh = anypca.svd(x, 2, differentiable=True)
        return (u * s[:, None] ** power if power else u) @ vh

    for power in (0, 1, -1):
        assert gradcheck(partial(nearest, power), x, fast_mode=True)
