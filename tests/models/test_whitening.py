import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from numpy.testing import assert_allclose

import anypca
from anypca import stats
from contract import to_numpy

RNG = np.random.default_rng(0)
ROWS = RNG.standard_normal((60, 5)) @ (np.eye(5) + 0.3 * RNG.standard_normal((5, 5))) + 3


def zca(rows, power=0.5, eps=0.0):
    matrix = np.cov(rows.T) + eps * np.eye(rows.shape[1])
    return (rows - rows.mean(0)) @ scipy.linalg.fractional_matrix_power(matrix, -power)


def test_zca_with_a_power_and_an_eps(lib, tmp_path):
    x, atol = lib(ROWS), lib.tolerance()
    model = anypca.fit(x, whiten="zca")
    assert_allclose(to_numpy(model.transform(x)), zca(ROWS), atol=atol)
    model.whitened(0.75, 0.2, zca=True).save(tmp_path / "model")
    model = anypca.load(tmp_path / "model", like=x)
    assert_allclose(to_numpy(white := model.transform(x)), zca(ROWS, 0.75, 0.2), atol=atol)
    assert_allclose(to_numpy(model.inverse_transform(white)), ROWS, atol=atol)


def test_scores_are_divided_by_the_power():
    plain = anypca.fit(ROWS, 3)
    model = plain.whitened(0.25, 0.1)
    expected = plain.transform(ROWS) / (plain.explained_variance + 0.1) ** 0.25
    assert_allclose(model.transform(ROWS), expected)
    assert_allclose(model.truncate(2).transform(ROWS), expected[:, :2])
    assert_allclose(model.whitened(0).transform(ROWS), plain.transform(ROWS))
    assert "whitened with power 0.25 and eps 0.1" in repr(model)


def test_zca_of_some_components_stays_in_their_span():
    model, pca = (anypca.fit(ROWS, 2, standardize=True, whiten=how) for how in ("zca", True))
    scores = pca.transform(ROWS)
    assert_allclose(white := model.transform(ROWS), scores @ pca.components)
    assert_allclose(model.inverse_transform(white), pca.inverse_transform(scores))


def test_null_components_give_zero_unless_there_is_an_eps():
    rows = np.c_[ROWS, ROWS[:, 0]]
    model, new = anypca.fit(rows, whiten="zca"), np.eye(6)
    root = scipy.linalg.sqrtm(np.cov(rows.T) + 0.01 * np.eye(6))
    assert_allclose(model.transform(rows.mean(0) + new[0] - new[5]), 0, atol=1e-12)
    damped = model.whitened(eps=0.01, zca=True)
    assert_allclose(damped.transform(rows.mean(0) + new), np.linalg.inv(root), atol=1e-10)


def test_a_null_component_under_other_powers():
    rows = np.c_[ROWS, ROWS[:, 0]].astype("float32")
    model, null_axis = anypca.fit(rows), np.array([1, 0, 0, 0, 0, -1], "float32") / 2**0.5
    off_the_span = model.mean + null_axis
    assert abs(model.whitened(0).transform(off_the_span)[-1]) == pytest.approx(1, rel=1e-5)
    for white in (model.whitened(1), model.whitened(eps=1e-60)):  # an eps that float32 reads as 0
        assert white.transform(off_the_span)[-1] == 0
        assert_allclose(white.inverse_transform(np.eye(6, dtype="float32")[-1]), model.mean)


def test_eps_may_be_one_of_the_models_variances(lib):
    model = anypca.fit(x := lib(ROWS))
    white = model.whitened(eps=model.explained_variance[-1, ...], zca=True).transform(x)
    expected = zca(ROWS, eps=np.linalg.eigvalsh(np.cov(ROWS.T))[0])
    assert_allclose(to_numpy(white), expected, atol=lib.tolerance())


def test_factors_that_float32_cannot_hold_are_refused():
    large = anypca.fit(ROWS * 1e12)
    for refused in (
        lambda: large.to(dtype="float32").whitened(2),
        lambda: large.whitened(2).to(dtype="float32"),
        lambda: large.to(dtype="float32").whitened(eps=1e39),
    ):
        with pytest.raises(ValueError, match="outside the range of float32"):
            refused()


def test_every_kind_of_fit_takes_zca():
    for model in (
        anypca.Accumulator().update(ROWS).fit(whiten="zca"),
        anypca.fit_batches([ROWS[:20], ROWS[20:]], whiten="zca"),
        anypca.from_covariance(np.cov(ROWS.T), mean=ROWS.mean(0), whiten="zca"),
    ):
        assert_allclose(model.transform(ROWS), zca(ROWS), atol=1e-9)


def test_zca_of_a_frame_has_its_columns():
    import pandas as pd

    frame = pd.DataFrame(ROWS, columns=list("abcde"))
    model = anypca.fit(frame, whiten="zca")
    white = model.transform(frame)
    assert list(white) == list("abcde")
    pd.testing.assert_frame_equal(model.inverse_transform(white[list("edcba")]), frame)


def test_statistics_do_not_depend_on_the_whitening():
    plain = anypca.fit(ROWS, 2)
    for statistic in (
        lambda model: stats.row_cos2(model, ROWS),
        lambda model: stats.monitor(ROWS, 2, whiten=model.whiten).score(ROWS).t2,
        lambda model: model.reconstruction_error(ROWS),
        stats.loadings,
    ):
        assert_allclose(statistic(plain.whitened(0.2, 3.0, zca=True)), statistic(plain))


def test_an_older_release_cannot_take_zca_for_plain_whitening(tmp_path):
    from anypca._models import files

    for whiten, version in ((True, 1), ("zca", 2)):
        anypca.fit(ROWS, whiten=whiten).save(tmp_path / "model")
        assert files.read(tmp_path / "model").version == version


def test_bad_arguments():
    model = anypca.fit(ROWS.astype("float32") * 1e-12)
    with pytest.raises(TypeError, match='or "zca"'):
        anypca.fit(ROWS, whiten="ZCA")
    with pytest.raises(TypeError, match="zca must be True or False"):
        model.whitened(zca="no")
    for arguments in ({"power": -1}, {"eps": -1}, {"eps": np.nan}):
        with pytest.raises(ValueError, match=f"{next(iter(arguments))} must be"):
            model.whitened(**arguments)
    with pytest.raises(ValueError, match="outside the range of float32"):
        model.whitened(2)


def test_a_module_and_its_state_dict():
    import torch

    from anypca.torch import PCAModule

    x, fresh = torch.from_numpy(ROWS), PCAModule(5, 5).double()
    fresh.load_state_dict(PCAModule.from_model(anypca.fit(x).whitened(1, 0.1, True)).state_dict())
    assert_allclose(fresh(x), zca(ROWS, 1, 0.1), atol=1e-9)
    assert_allclose(fresh.inverse_transform(fresh(x)), ROWS)
    fresh.load_state_dict(PCAModule.from_model(plain := anypca.fit(x)).state_dict())
    assert_allclose(fresh(x), plain.transform(x))


WIDE = RNG.standard_normal((30, 80)) / np.arange(1, 81) + 1
NEW = RNG.standard_normal((7, 80))


def ridge(rows, new, power, eps, standardize=False):
    scale = rows.std(0, ddof=1) if standardize else 1
    matrix = np.cov((rows / scale).T) + eps * np.eye(rows.shape[1])
    return (new - rows.mean(0)) / scale @ scipy.linalg.fractional_matrix_power(matrix, -power)


@pytest.mark.parametrize(("power", "eps"), [(0.5, 0.01), (0.25, 0.1), (0, 0)])
@pytest.mark.parametrize("standardize", [False, True])
def test_ridge_zca_keeps_what_few_rows_do_not_span(lib, power, eps, standardize):
    expected, atol = ridge(WIDE, NEW, power, eps, standardize), lib.tolerance(single=2e-3)
    for k in (None, 29):
        model = anypca.fit(lib(WIDE), k, standardize=standardize).whitened(power, eps, zca=True)
        assert_allclose(to_numpy(white := model.transform(lib(NEW))), expected, atol=10 * atol)
        assert_allclose(to_numpy(model.inverse_transform(white)), NEW, atol=atol)
        weight, bias = map(to_numpy, model.affine())
        assert_allclose(NEW @ weight.T + bias, expected, atol=10 * atol)


def test_ridge_zca_of_many_rows_and_of_sparse_ones():
    new = scipy.sparse.random_array((30_000, 80), density=0.05, format="csr", rng=0)
    model = anypca.fit(WIDE).whitened(eps=0.01, zca=True)
    for given in (new, new.toarray()):
        assert_allclose(model.transform(given), ridge(WIDE, new.toarray(), 0.5, 0.01), atol=1e-9)


def test_only_a_member_that_has_discarded_variance_is_truncated():
    low = RNG.standard_normal((30, 3)) @ RNG.standard_normal((3, 80))
    model = anypca.fit(np.stack([low, WIDE]), 5, batch_dims=1).whitened(eps=0.01, zca=True)
    white, axes = model.transform(np.stack([NEW, NEW])), model.components[1]
    assert_allclose(white[0], ridge(low, NEW, 0.5, 0.01), atol=1e-9)
    assert_allclose(white[1], ridge(WIDE, NEW, 0.5, 0.01) @ axes.T @ axes, atol=1e-5)


def test_a_module_of_ridge_zca_and_an_older_checkpoint():
    import torch

    from anypca.torch import PCAModule

    model, new = anypca.fit(WIDE).whitened(eps=0.01, zca=True), torch.from_numpy(NEW)
    state, fresh = PCAModule.from_model(model).state_dict(), PCAModule(80, 30).double()
    fresh.load_state_dict(state)
    assert_allclose(fresh(new), ridge(WIDE, NEW, 0.5, 0.01), atol=1e-9)
    assert_allclose(fresh.inverse_transform(fresh(new)), NEW)
    assert PCAModule(80, 30, zca=True).state_dict().keys() == state.keys()
    del state["outside"]
    fresh.load_state_dict(state)
    spanned = ridge(WIDE, NEW, 0.5, 0.01) @ model.components.T @ model.components
    assert_allclose(fresh(new), spanned, atol=1e-9)
