"""Fits from one matrix: their budgets on the stand-in card, and inputs that strain the judge."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import anypca
from awkward_rows import KINDS, awkward
from backends import to_numpy
from contract import assert_contract, with_spectrum
from stand_ins.card import Card, tf32

SINGLE, HALF = torch.float32, torch.bfloat16


def fit_on_card(rows, k, dtype=SINGLE, chip="H100", sums=None, lowered=False, **options):
    """The model and the rows as they were stored, both on the host, and the trace of the fit."""
    x = torch.tensor(rows).to(dtype)
    with Card(chip, sums=sums) as card, tf32(lowered):
        there = x.cuda()
        if "weights" in options:
            options["weights"] = torch.tensor(options["weights"]).cuda()
        with card.trace() as trace:
            model = anypca.fit(there, k, **options)
        assert model.components.is_cuda
        return model.to(np.zeros(1, int)), x, trace


MASK = np.arange(1369) % 5 > 0
EVERYDAY = {
    "plain": ("harmonic", {}),
    "noise": ("noise", {}),
    "mask": ("harmonic", {"weights": MASK}),
    "mask of integers": ("harmonic", {"weights": MASK * 1}),
    "TF32": ("mean of 3", {"lowered": True}),
    "huge rows": ("huge rows", {}),
    "one huge row": ("one huge row", {}),
    "standardised": ("harmonic", {"standardize": True}),
}


@pytest.mark.parametrize("case", EVERYDAY)
@pytest.mark.parametrize(("dtype", "chip"), [(SINGLE, "H100"), (HALF, "RTX 4090")], ids=str)
def test_budgets_of_an_everyday_fit(case, dtype, chip):
    kind, options = EVERYDAY[case]
    model, x, trace = fit_on_card(awkward(kind, 1369, 384), 3, dtype, chip, **options)
    assert_contract(model, x, **{key: options[key] for key in options.keys() - {"lowered"}})
    assert trace.launches <= 130
    assert trace.waits <= 4
    assert trace.peak <= x.nbytes + 4 * 8 * 384**2
    assert trace.operations["float64"] < x.numel() * 384


@pytest.mark.parametrize("dtype", [SINGLE, HALF], ids=str)
@pytest.mark.parametrize(("n", "d", "k"), [(8192, 512, 32), (20_000, 32, 8), (256, 6000, 16)])
def test_budgets_of_other_shapes(n, d, k, dtype):
    model, x, trace = fit_on_card(awkward("harmonic", n, d), k, dtype)
    assert model.diagnostics.error_estimate <= 1
    assert trace.launches <= (40 if d == 32 else 130)
    assert trace.waits <= 4
    assert trace.peak <= x.nbytes + 4 * 8 * min(n, d) ** 2


def test_a_few_huge_columns_as_in_a_language_model_take_one_pass():
    model, x, _ = fit_on_card(awkward("huge columns", 2048, 512), 8, sums="H100")
    assert_contract(model, x)
    assert model.diagnostics.passes == 1


def test_large_rows_near_the_origin_are_not_copied_to_be_shifted(monkeypatch):
    monkeypatch.setattr("anypca._linalg.Engine.block_size", 2**21)
    model, x, trace = fit_on_card(awkward("harmonic", 16_384, 64), 8, lowered=True)
    assert_contract(model, x)
    assert trace.peak < 0.6 * x.nbytes
    assert trace.waits <= 4


def test_a_few_wide_rows_take_no_svd_which_a_card_is_slow_at():
    model, x, _ = fit_on_card(awkward("harmonic", 48, 600), 4)
    assert model.diagnostics.solver == "gram"
    assert_contract(model, x)


def test_a_batch_waits_no_more_than_one_fit():
    rows = np.stack([awkward("harmonic", 600, 96, seed) * 10.0**seed for seed in range(4)])
    weights = np.arange(600) < np.array([600, 500, 400, 300])[:, None]
    model, x, trace = fit_on_card(rows, 5, batch_dims=1, weights=weights)
    assert trace.waits <= 4
    assert_array_equal(model.n_samples, [600, 500, 400, 300])
    for member, mask, variances in zip(
        x.double().numpy(), weights, model.explained_variance, strict=True
    ):
        assert_allclose(variances, np.linalg.eigvalsh(np.cov(member[mask].T))[:-6:-1], rtol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("shape", "dtype", "chip", "sums", "lowered"),
    [
        ((1100, 100), SINGLE, "H100", "H100", True),
        ((1100, 100), HALF, "RTX 4090", "A100", False),
        ((2100, 40), SINGLE, "H100", "sequential", False),
        ((90, 1100), SINGLE, "RTX 4090", "A100", True),
    ],
    ids=["H100", "A100 half", "sequential", "A100 wide"],
)
def test_the_contract_where_sums_round_one_way(kind, shape, dtype, chip, sums, lowered):
    model, x, _ = fit_on_card(awkward(kind, *shape), 8, dtype, chip, sums, lowered)
    assert_contract(model, x)


@pytest.mark.parametrize("shape", [(700, 130), (100, 700)], ids=["tall", "wide"])
@pytest.mark.parametrize(
    "options",
    [{}, {"standardize": True}, {"center": False}, {"weights": 0.3, "standardize": True}],
    ids=lambda options: "+".join(options),
)
def test_it_gives_the_model_of_the_svd(lib, shape, options):
    rows = awkward("harmonic", *shape) + 0.1
    rows[:, 5] = 0.1
    if "weights" in options:
        options = options | {"weights": np.arange(shape[0]) % 4 * options["weights"]}
        rows[::4] = np.nan
    x = lib(rows, "float32")
    model, by_svd = (anypca.fit(x, 4, solver=each, **options) for each in ("auto", "svd"))
    assert_contract(model, x, **options)
    assert (model.rank, model.n_samples) == (by_svd.rank, pytest.approx(by_svd.n_samples))
    for name in ("mean", "scale", "feature_variance", "noise_variance"):
        ours, theirs = (to_numpy(getattr(each, name)) for each in (model, by_svd))
        assert_allclose(ours, theirs, rtol=1e-4, atol=1e-7 * (name == "mean"), err_msg=name)
    assert_allclose(to_numpy(model.components), to_numpy(by_svd.components), atol=2e-3)


def test_a_discarded_variance_that_is_lost_in_the_total():
    rows = with_spectrum(1100, 100, "flat") * np.r_[1, 0.5, np.logspace(-3, -4, 98)]
    rows = rows @ np.linalg.qr(np.random.default_rng(0).standard_normal((100, 100)))[0]
    model, x, _ = fit_on_card(rows, 2)
    assert model.diagnostics.passes <= 2
    exact = np.linalg.svd(x.double() - x.double().mean(0), compute_uv=False) ** 2 / 1099
    assert_allclose(model.noise_variance, exact[2:].mean(), rtol=1e-3)


def test_half_values_far_from_the_origin_are_shifted():
    rows = awkward("harmonic", 1100, 100)
    rows[:, 0] = 30 + rows[:, 0]
    model, x, _ = fit_on_card(rows, 3, torch.float16, "RTX 4090", "A100")
    assert_allclose(model.feature_variance, x.double().var(0), rtol=1e-4)


def test_a_column_whose_squares_vanish_is_still_standardised():
    rows = awkward("harmonic", 500, 20)
    rows[:, 3] = np.where(rows[:, 0] > np.median(rows[:, 0]), 2.0**-90, -(2.0**-90))
    model, x, _ = fit_on_card(rows, 3, standardize=True)
    assert_contract(model, x, standardize=True)


@pytest.mark.parametrize("spread", [0, 1e-5])
def test_a_faint_peak_above_more_ties_than_a_block_holds(spread):
    deviations = np.r_[1.0005, 1 + spread * np.linspace(0, 1, 79), np.full(120, 0.3)]
    rows = with_spectrum(600, 200, "flat", rotate=False) * deviations
    model, x, _ = fit_on_card(rows, 1)
    assert_contract(model, x)


def test_fewer_directions_than_a_block_holds():
    rows = np.zeros((600, 200))
    rows[:, :6] = awkward("harmonic", 600, 6)
    model, x, _ = fit_on_card(rows, 2)
    assert_contract(model, x)


def test_a_block_too_wide_for_the_host():
    model, x, _ = fit_on_card(awkward("harmonic", 1000, 512), 130)
    assert_contract(model, x)


@pytest.mark.parametrize("k", [None, 0.8])
def test_all_components_or_a_share_with_no_float64_product(k):
    model, x, trace = fit_on_card(awkward("harmonic", 3000, 256), k, chip="RTX 4090")
    assert_contract(model, x)
    assert trace.operations["float64"] < x.numel() * 256
    assert model.n_components == anypca.fit(x, k, solver="svd").n_components


# Each of these goes wrong without one of the judge's terms.


def test_a_component_that_truncation_hides_behind_a_smaller_one():
    z = with_spectrum(1024, 72, "flat", rotate=False)
    pair = z[:, :1] + z[:, 1:2] * 0.00707 * np.array([1, -1]) / 2**0.5
    rows = np.c_[pair, 0.007 * z[:, 2:] * np.linspace(1, 0.9, 70)]
    model, x, _ = fit_on_card(rows, 2, SINGLE, "RTX 4090", "A100", lowered=True)
    assert_contract(model, x)


@pytest.mark.parametrize("seed", [0, 2, 4])
def test_a_component_outside_the_span_that_is_checked_against_the_rows(seed):
    a, b, _, *rest = np.random.default_rng(seed).standard_normal((20, 2000))
    rows = np.c_[a, a + 1e-4 * b, *(3e-5 * row * 0.98**i for i, row in enumerate(rest))]
    model, x, _ = fit_on_card(rows, 2)
    assert_contract(model, x)


def test_a_component_along_the_mean_of_half_values():
    rows = with_spectrum(1024, 64, "flat", rotate=False)
    rows += 0.02 * rows.mean(axis=1, keepdims=True) + 3.3
    model, x, _ = fit_on_card(rows, 1, torch.float16, "RTX 4090", "A100")
    assert_contract(model, x)


def test_a_mean_that_float32_cannot_hold_in_a_check_against_the_rows():
    rows = 2e4 + awkward("harmonic", 1100, 40) * 0.05
    rows[::200] += 30 * awkward("noise", 6, 40)
    model, x, _ = fit_on_card(rows, None)
    assert model.diagnostics.passes <= 2
    assert_contract(model, x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", ["constant", "dependent"])
def test_null_components(kind, dtype):
    rows = np.round(64 * awkward("harmonic", 500, 6))
    rows = np.insert(rows, 2, 0.1 if kind == "constant" else rows[:, 0] + rows[:, 1], axis=1)
    model = anypca.fit(rows := rows.astype(dtype))
    assert (model.rank, model.explained_variance[-1]) == (6, 0)
    assert_contract(model, rows)


@pytest.mark.parametrize("solver", ["auto", "covariance"])
@pytest.mark.parametrize("k", [None, 33])
def test_columns_in_very_different_units_take_one_pass(solver, k):
    units = np.random.default_rng(0).permutation(np.r_[0, 0, 0, np.logspace(0, 4, 37)])
    model = anypca.fit(rows := awkward("harmonic", 500, 40) * units, k, solver=solver)
    assert model.diagnostics.passes == 1
    assert_contract(model, rows)


@pytest.mark.parametrize("seed", range(4))
def test_columns_in_units_too_different_for_rayleigh_quotients(seed):
    units = np.random.default_rng(seed).permutation(np.logspace(0, 11, 40))
    rows = awkward("harmonic", 500, 40) * units
    assert_contract(anypca.fit(rows), rows)


def test_a_small_float32_matrix_that_is_too_coarse_takes_one_more_pass():
    rows = awkward("steep", 2000, 40).astype("float32")
    model = anypca.fit(rows, 13)
    assert model.diagnostics.passes <= 2
    assert_contract(model, rows)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_full_precision(dtype):
    rows = (awkward("harmonic", 2000, 40) + 5).astype(dtype)
    model = anypca.fit(rows, 5, tol=0)
    assert model.diagnostics.passes <= 1
    assert_contract(model, rows, tol=0)


def test_full_precision_where_equal_terms_would_round_along_a_mean():
    def residual(seed):
        rng = np.random.default_rng(seed)
        rows = (rng.random((1500, 6)) < 0.3) * rng.random(6)
        model = anypca.fit(rows, 1, tol=0)
        centred, vector = rows - rows.mean(0, np.longdouble), model.components[0]
        return np.linalg.norm(centred @ vector @ centred / 1499 / model.explained_variance - vector)

    # The bound of 20 ε can be exceeded threefold on such columns, as docs/accuracy.md says.
    assert max(residual(seed) for seed in range(40)) <= 60 * 2.2e-16


@pytest.mark.parametrize(("mean", "dtype"), [(30, "float32"), (1e4, "float64")])
@pytest.mark.parametrize("shape", [(3000, 40), (40, 3000)], ids=["tall", "wide"])
def test_the_host_shifts_a_far_mean_before_its_first_product(shape, mean, dtype):
    rows = awkward("harmonic", *shape)
    near = anypca.fit(rows.astype(dtype), 5)
    rows[:, 7] += mean
    model = anypca.fit(rows := rows.astype(dtype), 5)
    assert model.diagnostics.passes <= near.diagnostics.passes
    assert_contract(model, rows)


@pytest.mark.parametrize("value", [0.1, 0.3, 1 / 255])
def test_equal_terms_that_round_along_an_unshifted_mean(value):
    rows = (value * (np.random.default_rng(0).random((2000, 128)) < 0.4)).astype("float32")
    assert_contract(anypca.fit(rows, 5), rows)


@pytest.mark.parametrize("solver", ["auto", "covariance"])
def test_a_small_component_among_columns_that_round_alike(solver):
    groups = np.eye(4)[np.repeat(range(4), [1000, 1000, 1000, 14])]
    rows = 1.3 * np.repeat(groups, [20, 20, 20, 1], axis=1)
    model, x, _ = fit_on_card(rows, 3, sums="sequential", solver=solver)
    assert_contract(model, x)


def test_squares_that_lose_their_digits():
    model, x, _ = fit_on_card(awkward("harmonic", 500, 20) * 1e-20, 1)
    assert_contract(model, x)


def test_wide_components_are_made_orthogonal():
    rows = np.repeat(awkward("steep", 60, 30), 100, axis=1)
    model, x, _ = fit_on_card(rows, 6, sums="sequential")
    assert_contract(model, x)


def test_a_share_that_takes_many_components_of_wide_data():
    model, x, _ = fit_on_card(awkward("noise", 80, 4000), 0.99)
    assert_contract(model, x)


@pytest.mark.parametrize("shape", [(500_000, 2), (20_000, 11)])
@pytest.mark.parametrize("value", [0.1, 0.3, 0.7])
def test_long_sums_of_equal_terms_in_an_unshifted_mean(shape, value):
    rows = (value * (np.random.default_rng(0).random(shape) < 0.5)).astype("float32")
    model, exact = anypca.fit(rows, 1), rows.astype(float)
    assert_allclose(model.mean, exact.mean(axis=0), rtol=5e-6)
    top = np.linalg.eigvalsh(np.cov(exact.T))[-1]
    assert_allclose(model.explained_variance**0.5, top**0.5, rtol=2e-5)


@pytest.mark.parametrize("seed", range(3))
def test_a_moderate_mean_costs_the_scales_no_digits(seed):
    rng = np.random.default_rng(seed)
    is_set = np.sort(rng.random((40_000, 7)) < 0.5, axis=0)
    rows = ((is_set + 0.1) * rng.uniform(0.1, 1, 7)).astype("float32")
    model = anypca.fit(rows, 1, standardize=True)
    assert_allclose(model.scale, rows.std(axis=0, ddof=1, dtype=float), rtol=1e-6)
