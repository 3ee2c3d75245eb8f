"""A model of complex data: its methods against their formulas, and what refuses it."""

import inspect
import pickle
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse

import anypca
from contract import to_numpy, with_spectrum

X = with_spectrum(60, 6, "harmonic", is_complex=True) * np.arange(1, 7) + (2 - 1j)
MODEL = anypca.fit(X, 3)
REFUSAL = "real numbers|Complex data not supported"


def assert_close(ours, expected, tolerance=2e-4):
    ours = to_numpy(ours)
    assert (ours.shape, np.iscomplexobj(ours)) == (expected.shape, np.iscomplexobj(expected))
    assert abs(ours - expected).max() <= tolerance * abs(expected).max()


@pytest.mark.parametrize("whiten", [False, True, "zca"])
@pytest.mark.parametrize("standardize", [False, True])
def test_methods(lib, standardize, whiten):
    x, model = lib(X), anypca.fit(lib(X), 3, standardize=standardize, whiten=whiten)
    v, scale = to_numpy(model.components), X.std(0, ddof=1) if standardize else 1
    rows = (X - X.mean(0)) / scale
    plain = rows @ v.conj().T
    scores = plain / plain.std(0, ddof=1) if whiten else plain
    scores = scores @ v if whiten == "zca" else scores
    assert_close(model.transform(x), scores)
    assert_close(model.transform(x[3, :]), scores[3])
    assert_close(model.inverse_transform(lib(scores)), plain @ v * scale + X.mean(0))
    assert_close(model.reconstruction_error(x), (abs(rows - plain @ v) ** 2).sum(1))
    second = plain[:, 1:2] @ v[1:2] * scale
    assert_close(model.project(x, 1), second + X.mean(0))
    assert_close(model.remove(x, 1), X - second)
    weight, bias = map(to_numpy, model.affine())
    assert_close(X @ weight.T + bias, scores)
    assert_close(model.transform(lib(X.real)), X.real @ weight.T + bias)
    assert_close(model.truncate(2).whitened(0).transform(x), plain[:, :2])


@pytest.mark.parametrize("copies", [1, 400, 7000])
def test_features_in_front(lib, copies):
    x = np.tile(X.T[:, None, :], (1, copies, 1)).astype("complex64")
    model = anypca.fit(lib(x[:, :1]), 2, feature_axis=0)
    v, rows = to_numpy(model.components), x - X.mean(0)[:, None, None]
    scores = np.tensordot(v.conj(), rows, 1)
    part = np.tensordot(v.T, scores, 1)
    assert_close(model.transform(lib(x)), scores)
    assert_close(model.inverse_transform(lib(scores, "complex64")), x - rows + part)
    assert_close(model.reconstruction_error(lib(x)), (abs(rows - part) ** 2).sum(0))
    wide = lib(x, "complex128")
    assert_close(removed := model.remove(wide), x - part)
    assert removed.dtype == wide.dtype


@pytest.mark.parametrize("k", [1, 3, 6])
def test_distances_and_densities(lib, k):
    model = anypca.fit(lib(X), k, standardize=True)
    v, values, noise = map(
        to_numpy, (model.components, model.explained_variance, model.noise_variance)
    )
    scale, rows = X.std(0, ddof=1), X - X.mean(0)
    covariance = (v.conj().T * (values - noise) @ v + noise * np.eye(6)) * np.outer(scale, scale)
    distances = (rows @ np.linalg.inv(covariance) * rows.conj()).sum(1).real
    assert_close(model.mahalanobis(lib(X)), distances)
    volume = np.linalg.slogdet(np.pi * covariance)[1]
    assert_close(model.log_likelihood(lib(X)), -distances - volume)


@pytest.mark.parametrize("copies", [1, 3000])
def test_groups_score_shared_rows(lib, copies):
    labels, x = np.arange(60) % 7 % 3, np.tile(X, (copies, 1))
    model = anypca.fit(lib(X), 2, groups=labels)
    each = [anypca.fit(X[labels == label], 2) for label in range(3)]
    assert_close(model.n_samples, np.bincount(labels))
    assert_close(model.transform(lib(x[None])), np.stack([one.transform(x) for one in each]))
    assert_close(model.mahalanobis(lib(x[None])), np.stack([one.mahalanobis(x) for one in each]))


def test_saving_and_moving(lib, tmp_path):
    anypca.fit(lib(X), 3).save(tmp_path / "model")
    assert b'"anypca_format":"3"' in (tmp_path / "model").read_bytes()
    x = lib(X, "complex64")
    for model in (anypca.load(tmp_path / "model", like=x), MODEL.to(x)):
        assert model.components.dtype == x.dtype
        assert "complex64" in repr(model)
        assert_close(model.transform(x), MODEL.transform(X))
    assert_close(pickle.loads(pickle.dumps(MODEL, 2)).transform(X), MODEL.transform(X), 0)


def test_alignment_takes_the_phase(lib):
    other = replace(MODEL, components=MODEL.components * np.exp([[1j], [2j], [3j]]))
    assert_close(MODEL.to(lib(X)).align_to(other).components, other.components)
    with pytest.raises(TypeError, match="complex"):
        anypca.fit(X.real, 3).align_to(other)


def test_gradients_flow_through_transform():
    import torch

    x = torch.tensor(X[:3], requires_grad=True)
    assert torch.autograd.gradcheck(MODEL.to(x).transform, x)


def test_a_conjugated_view():
    import torch

    x = torch.tensor(X.conj()).conj()
    assert_close(anypca.fit(x, 3).transform(x), MODEL.transform(X))


def test_a_data_array():
    import xarray

    x = xarray.DataArray(X.reshape(60, 2, 3), dims=("time", "y", "x"))
    model = anypca.fit(x, 3, feature_axis=("y", "x"))
    assert_close(model.transform(x).values, MODEL.transform(X))
    assert_close(model.project(x).values, MODEL.project(X).reshape(60, 2, 3))


def test_summary_and_scree():
    from matplotlib.figure import Figure

    from anypca import plot

    variances = np.linalg.eigvalsh(np.cov(X.T))[::-1]
    assert_close(anypca.stats.summary(MODEL).share, variances[:3] / variances.sum())
    assert len(plot.scree(MODEL, ax=Figure().subplots()).patches) == 3
    with pytest.raises(TypeError, match=REFUSAL):
        plot.scree(MODEL, parallel=True)


def test_all_other_statistics_and_plots_refuse():
    from anypca import plot

    given = {"model": MODEL, "other": MODEL, "a": MODEL, "b": MODEL, "x": X, "share": 0.5}
    for module in (anypca.stats, plot):
        for name in sorted(set(module.__all__) - {"summary", "scree", "outlier_map"}):
            if inspect.isfunction(function := getattr(module, name)):
                parameters = inspect.signature(function).parameters.values()
                named = [each for each in parameters if each.kind != each.VAR_KEYWORD]
                needed = [each.name for each in named if each.default is each.empty]
                if set(needed) & set(given):
                    with pytest.raises(TypeError, match=REFUSAL):
                        function(**{each: given.get(each, 2) for each in needed})


@pytest.mark.parametrize(
    "call",
    [
        lambda x: anypca.fit(x, 2, missing="estimate"),
        lambda x: anypca.fit(x, 2, missing="drop"),
        lambda x: anypca.fit(x, 2, differentiable=True),
        lambda x: anypca.fit(x, 2, weights=x[:, 0]),
        lambda x: anypca.svd(x, 2, differentiable=True),
        lambda x: anypca.svd(x, 2, steps=1),
        lambda x: anypca.from_covariance(x[:1, :1], differentiable=True),
        lambda x: anypca.from_covariance(abs(x[:1, :1]), mean=x[0, :1]),
        lambda x: anypca.Accumulator(sketch=3).update(x),
        lambda x: anypca.fit_kernel(x, 2),
        lambda x: anypca.fit_ica(x, 2),
        lambda x: anypca.fit(x, 2).impute(x),
        lambda x: anypca.fit(x, 2).transform(x, missing="estimate"),
        lambda x: anypca.fit(abs(x), 2).transform(x),
    ],
)
def test_refusals(lib, call):
    with pytest.raises(TypeError, match=REFUSAL):
        call(lib(X))


def test_other_refusals():
    import dask.array

    for x in (scipy.sparse.csr_array(X), dask.array.from_array(X)):
        with pytest.raises(TypeError, match="Dense complex64"):
            anypca.fit(x, 2)
        with pytest.raises(TypeError, match="Dense complex64"):
            MODEL.transform(x)
    with pytest.raises(TypeError, match="complex"):
        anypca.fit(X.real, 2, start=MODEL)


@pytest.mark.parametrize("name", ["PCA", "IncrementalPCA", "TruncatedSVD", "KernelPCA", "FastICA"])
def test_estimators_refuse(lib, name):
    import anypca.sklearn

    with pytest.raises(ValueError, match=REFUSAL):
        getattr(anypca.sklearn, name)(2).fit(lib(X))


def test_layers_and_traces_refuse():
    import torch

    import anypca.torch

    for layer in (anypca.torch.PCAModule.from_model, anypca.torch.to_linear):
        with pytest.raises(TypeError, match=REFUSAL):
            layer(MODEL)
    for call in (lambda x: anypca.fit(x, 2).mean, lambda x: anypca.svd(x, 2).S):
        with pytest.raises(TypeError, match=REFUSAL):
            torch.vmap(call)(torch.tensor(X)[None])
