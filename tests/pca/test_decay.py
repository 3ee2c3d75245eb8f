import numpy as np
import pytest
from numpy.testing import assert_allclose

import anypca
from contract import to_numpy

RNG = np.random.default_rng(0)


def assert_decayed(total, batches, weights, decay, rtol):
    ages = range(len(batches) - 1, -1, -1)
    w = np.concat([own * decay**age for own, age in zip(weights, ages, strict=True)])
    rows, model = np.concat(batches).astype(float), total.fit()
    variances = np.linalg.eigvalsh(np.cov(rows.T, aweights=w))[::-1]
    assert_allclose(to_numpy(model.explained_variance), variances, rtol)
    assert_allclose(to_numpy(model.mean), np.average(rows, 0, w), rtol)
    assert model.n_samples == pytest.approx(w.sum() ** 2 / (w @ w), rtol)


def test_small_and_large_batches_with_masks_and_a_file(lib, tmp_path):
    lengths = [5, 9000, 5, 0, 5, 9000, 5]
    batches = [RNG.standard_normal((n, 3)) * [1, 2, 3] + i + 1 for i, n in enumerate(lengths)]
    masks = [np.arange(n) % 5 > 0 if i % 2 == 0 else np.ones(n) for i, n in enumerate(lengths)]
    total = anypca.Accumulator(decay=0.3)
    for i, (batch, mask) in enumerate(zip(batches, masks, strict=True)):
        total.update(lib(batch), lib(mask) if i % 2 == 0 else None)
        if i == 4:
            total.save(tmp_path / "total")
            total = anypca.load(tmp_path / "total", like=lib(batch))
    assert_decayed(total, batches, masks, 0.3, lib.tolerance())


@pytest.mark.parametrize("exact", [True, False])
def test_a_card_waits_once_for_each_update(exact):
    import torch

    from stand_ins.card import Card

    batches = [(RNG.standard_normal((9000, 3)) + i + 1).astype("float32") for i in range(4)]
    with Card("RTX 4090") as card:
        total, on_card = (
            anypca.Accumulator(decay=0.9, exact=exact),
            torch.tensor(np.array(batches)).cuda(),
        )
        with card.trace() as trace:
            for batch in on_card:
                total.update(batch)
        assert trace.waits == len(batches)
        assert_decayed(total, batches, np.ones((4, 9000)), 0.9, 2e-5)


def test_a_mean_that_has_been_forgotten_costs_no_digits():
    batches = [RNG.standard_normal((50, 2)) * 1e-3 + (1 if i else 1e12) for i in range(400)]
    total = anypca.Accumulator(decay=0.7)
    for batch in batches:
        assert total.update(batch).n_samples > 0  # which merges each batch by itself
    assert_decayed(total, batches, np.ones((400, 50)), 0.7, 1e-9)


def test_a_bad_batch_lets_nothing_decay_and_1_keeps_counts():
    rows = RNG.standard_normal((2, 10, 2)) + 1
    total = anypca.Accumulator(decay=0.5).update(rows[0])
    with pytest.raises(ValueError, match="NaN"):
        total.update(rows[1] * np.nan)
    assert_decayed(total.update(rows[1]), rows, np.ones((2, 10)), 0.5, 1e-9)
    assert anypca.Accumulator(decay=1).update(rows[0], [3] * 10).update(rows[1]).n_samples == 40
    for decay in (0, 1.5, -0.1, np.nan, "0.9"):
        with pytest.raises(ValueError, match="decay must be"):
            anypca.Accumulator(decay=decay)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("stuck_at", [0, 7.3])
@pytest.mark.parametrize("fits_often", [False, True])
def test_a_column_that_is_stuck_for_long_counts_as_constant(dtype, stuck_at, fits_often):
    batches = RNG.standard_normal((2010, 8, 4)).astype(dtype)
    batches[10:, :, 1] = stuck_at
    batches[10:, :, 2] *= 1e-9  # which still varies, however little
    total = anypca.Accumulator(decay=0.9)
    for i, batch in enumerate(batches):
        total.update(batch)
        if fits_often and i % 40 == 0:
            total.fit(standardize=True)
    model = total.fit(standardize=True)

    weights = np.repeat(0.9 ** np.arange(2009, -1, -1), 8)
    covariance = np.cov(np.concat(batches)[:, [0, 2, 3]].T, aweights=weights)
    deviations = np.sqrt(np.diag(covariance))
    expected = np.linalg.eigvalsh(covariance / deviations / deviations[:, None])[::-1]
    assert (model.scale[1], model.mean[1], model.rank) == (1, batches[-1, 0, 1], 3)
    assert_allclose(model.explained_variance, [*expected, 0], rtol=1e-5)
