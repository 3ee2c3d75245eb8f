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
