import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from numpy.testing import assert_allclose

import anypca
from anypca import stats
from contract import to_numpy

RNG = np.random.default_rng(0)
HEADS = RNG.standard_normal((3, 40, 6)) * RNG.uniform(0.1, 3, (3, 1, 6))
VARIANCES = np.array([np.linalg.eigvalsh(np.cov(x.T))[::-1] for x in HEADS])


def test_a_batch_gives_a_value_for_each_member(lib):
    batch, rtol = anypca.fit(lib(HEADS), batch_dims=1), lib.tolerance()
    ratios = VARIANCES.sum(1) ** 2 / (VARIANCES**2).sum(1)
    assert_allclose(to_numpy(stats.participation_ratio(batch)), ratios, rtol)
    for of, power in {"variances": 1, "singular_values": 0.5}.items():
        expected = np.exp(scipy.stats.entropy(VARIANCES**power, axis=1))
        assert_allclose(to_numpy(stats.effective_rank(batch, of)), expected, rtol)
    counts = (VARIANCES.cumsum(1) < 0.9 * VARIANCES.sum(1, keepdims=True)).sum(1) + 1
    assert lib.owns(found := stats.share_rule(batch, 0.9))
    assert to_numpy(found).tolist() == counts.tolist()
    axes = to_numpy(batch.components).astype(float)
    angles = [scipy.linalg.subspace_angles(own[:3].T, axes[0, :2].T)[::-1] for own in axes]
    found = stats.principal_angles(batch.truncate(3), batch[0].truncate(2))
    assert_allclose(to_numpy(found), angles, atol=1e-6)


def test_tiny_angles_beside_right_ones():
    def model(axes):
        return anypca.fit(np.array(axes) * [[3], [2], [1]], center=False)

    turned = [[1, 0, 0, 1e-10, 0, 0], [0, 1, 0, 0, 1, 0], [0, 0, 1e-10, 0, 0, 1]]
    angles = stats.principal_angles(model(np.eye(3, 6)), model(turned))
    assert_allclose(angles, [1e-10, np.pi / 4, np.pi / 2 - 1e-10], rtol=0, atol=1e-14)


def test_angles_leave_out_null_components_and_match_names():
    import pandas as pd

    frame = pd.DataFrame(HEADS[0, :3], columns=list("abcdef"))
    angles = stats.principal_angles(anypca.fit(frame), anypca.fit(frame[list("fabdce")]))
    assert_allclose(angles, [0, 0], atol=1e-12)
    with pytest.raises(ValueError, match="features must be the same"):
        stats.principal_angles(anypca.fit(frame), anypca.fit(HEADS[0, :, :5]))


@pytest.mark.parametrize("dimension", [stats.participation_ratio, stats.effective_rank])
def test_a_dimension_needs_all_of_the_variance(dimension):
    assert dimension(anypca.fit(np.eye(3, 8) * 1e-100, 3, center=False)) == pytest.approx(3)
    assert dimension(anypca.fit(np.ones((5, 3)))) == 0
    with pytest.raises(ValueError, match="needs the components that this model discarded"):
        dimension(anypca.fit(HEADS[0], 3))


def test_errors_name_the_member():
    x, mask = HEADS.copy(), np.ones((3, 40), bool)
    x[0, :, 2:] = 0
    few = anypca.fit(x, 2, batch_dims=1)
    for statistic in (stats.effective_rank, lambda model: stats.share_rule(model, 0.999)):
        with pytest.raises(ValueError, match=r"discarded in member \[1\]"):
            statistic(few)
    with pytest.raises(ValueError, match=r"2 components with variance in member \[0\]"):
        stats.principal_angles(anypca.fit(x, 3, batch_dims=1), few)
    for rows in (0, 1):
        mask[2] = np.arange(40) < rows
        with pytest.raises(ValueError, match=r"in member \[2\]"):
            anypca.fit(x, 2, batch_dims=1, weights=mask)
    for unit, standardize in ((1e25, False), (1e-25, False), (1e-43, True)):
        scaled = (x * [[[1]], [[unit]], [[1]]]).astype("float32")
        with pytest.raises(ValueError, match=r"in member \[1\]"):
            anypca.fit(scaled, 2, batch_dims=1, standardize=standardize)
    with pytest.raises(ValueError, match=r"in member \[1\] of the batch is indefinite"):
        anypca.from_covariance([np.eye(2), [[1, 2], [2, 1]]])
