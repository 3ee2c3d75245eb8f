from dataclasses import replace

import numpy as np
import pytest
from sklearn.decomposition import PCA

import anypca
from anypca import stats
from backends import to_numpy


def spiked(rng, n=200, d=12, k=3, strength=1.0):
    return strength * rng.normal(size=(n, k)) @ rng.normal(size=(k, d)) + rng.normal(size=(n, d))


def test_iris(lib, iris):
    model = anypca.fit(lib(iris), standardize=True)  # variances 2.92, 0.91, 0.15, 0.02
    assert [stats.share_rule(model, share) for share in (0.7, 0.85, 0.99, 0.999)] == [1, 2, 3, 4]
    assert stats.kaiser_rule(model) == 1
    analysis = stats.parallel_analysis(model)
    assert analysis.n_components == 1
    assert lib.owns(analysis.threshold)


def test_ties_are_not_left_to_rounding(rng):
    rotation = np.linalg.qr(rng.normal(size=(10, 10)))[0]
    model = anypca.from_covariance(rotation @ rotation.T * 0.3)
    assert stats.kaiser_rule(model) == 0
    assert [stats.share_rule(model, k / 10) for k in range(1, 10)] == list(range(1, 10))


def test_kaiser_compares_with_the_mean_of_the_varying_features():
    assert stats.kaiser_rule(anypca.from_covariance(np.diag([900.0, 500, 300, 100, 0, 0, 0]))) == 2


@pytest.mark.parametrize(("n", "d"), [(40, 6), (8, 20)])
@pytest.mark.parametrize("standardize", [False, True])
def test_parallel_thresholds_are_those_of_simulated_rows(rng, n, d, standardize):
    x = rng.normal(size=(n, d)) * np.linspace(1, 3, d)
    noise = rng.normal(size=(3000, n, d))
    noise -= noise.mean(axis=1, keepdims=True)
    noise *= 1 / noise.std(axis=1, ddof=1, keepdims=True) if standardize else x.std(0, ddof=1)
    wanted = np.quantile(np.linalg.svd(noise, compute_uv=False) ** 2 / (n - 1), 0.95, axis=0)
    mine = stats.parallel_analysis(anypca.fit(x, standardize=standardize), n_draws=3000)
    np.testing.assert_allclose(mine.threshold, wanted, rtol=0.04, atol=1e-12)


def test_rules_find_planted_components_and_none_in_noise(rng):
    for k in (3, 0):
        x = spiked(rng, k=k)
        assert stats.parallel_analysis(anypca.fit(x, standardize=True)).n_components == k
        assert stats.minka_rule(anypca.fit(x)) == k


@pytest.mark.parametrize("unit", [1, 1e-9, 1e9])
def test_minka_with_ties_in_any_unit(lib, unit):
    for diagonal in ([6, 3, 1, 1, 1], [6, 6, 1, 1, 1]):
        rows = np.vstack([np.diag(diagonal), -np.diag(diagonal)]) * float(unit)
        assert stats.minka_rule(anypca.fit(lib(rows))) == 2


def test_minka_agrees_with_scikit_learn_on_weak_components(rng):
    found = []
    for _ in range(30):
        x = spiked(rng, 100, 12, 6, strength=0.35)
        found.append(stats.minka_rule(anypca.fit(x)))
        assert found[-1] == PCA("mle").fit(x).n_components_
    assert len(set(found)) > 2


def test_minka_on_deficient_data(rng):
    x = spiked(rng)
    assert stats.minka_rule(anypca.fit(np.column_stack([x, np.ones(200)]))) == 3
    assert stats.minka_rule(anypca.fit(x[:, :4] @ rng.normal(size=(4, 9)))) == 4
    with pytest.raises(ValueError, match="more rows than features"):
        stats.minka_rule(anypca.fit(x[:10]))


@pytest.mark.parametrize(
    "rule",
    [
        lambda model: stats.share_rule(model, 0.75),
        stats.kaiser_rule,
        lambda model: stats.parallel_analysis(model, n_draws=20).n_components,
        stats.minka_rule,
    ],
)
def test_a_truncated_model_gives_the_same_count_or_none(rng, rule):
    model = anypca.fit(spiked(rng), standardize=True)
    if rule is not stats.minka_rule:
        assert rule(model.truncate(5)) == rule(model)
    with pytest.raises(ValueError, match="n_components=None"):
        rule(model.truncate(1))


def test_a_simulation_that_cannot_fit_in_memory_is_refused(rng):
    model = replace(anypca.fit(rng.normal(size=(3, 500_000)), 1), n_samples=10**6)
    with pytest.raises(ValueError, match="GiB of memory"):
        stats.parallel_analysis(model)


def test_parallel_analysis_is_seeded(iris):
    model = anypca.fit(iris)
    first, again, other = (stats.parallel_analysis(model, seed=seed) for seed in (0, 0, 1))
    assert (to_numpy(first.threshold) == again.threshold).all()
    assert (first.threshold != other.threshold).all()
