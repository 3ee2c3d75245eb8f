"""A PCA for each group of rows."""

import pickle
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn import datasets

import anypca
from contract import assert_contract, to_numpy
from transforms import main_transforms

WINE, KINDS = datasets.load_wine(return_X_y=True)
ORDER = np.random.default_rng(0).permutation(len(WINE))
WINE, KINDS = WINE[ORDER], KINDS[ORDER]
NAMES = np.array(["c", "a", "b"])[KINDS]
FRAME = pd.DataFrame(WINE).add_prefix("x").assign(kind=NAMES)


def assert_each_group(model, x, labels, **options):
    assert model.groups == tuple(np.unique(labels).tolist())
    for i, label in enumerate(model.groups):
        assert_contract(model[i], x[labels == label], **options)
        assert_allclose(to_numpy(model[i].mean), x[labels == label].mean(0), rtol=1e-5, atol=1e-6)
        assert model[i].n_samples == np.sum(labels == label)


@pytest.mark.parametrize("solver", ["auto", "gram", "krylov", "svd"])
def test_each_group_meets_the_contract(lib, solver):
    sizes, rng = [400, 5, 90, 100, 9, 6, 700], np.random.default_rng(0)
    labels = rng.permutation(np.repeat(np.arange(7) * 10, sizes))
    x = lib(datasets.load_digits().data[: len(labels)] + labels[:, None])
    model = anypca.fit(x, 3, groups=lib(labels), solver=solver)
    assert lib.owns(model.components)
    assert_each_group(model, to_numpy(x), labels)


@pytest.mark.parametrize("kind", ["pandas", "polars", "lazy", "arrow"])
def test_a_frame_names_its_column(kind):
    frame = FRAME
    if kind != "pandas":
        polars = pytest.importorskip("polars").from_pandas(FRAME)
        frame = {"polars": polars, "lazy": polars.lazy(), "arrow": polars.to_arrow()}[kind]
    model = anypca.fit(frame, 2, groups="kind", standardize=True)
    assert model.feature_names == tuple(FRAME.columns[:-1])
    assert_each_group(model, WINE, NAMES, standardize=True)
    assert_allclose(model.mahalanobis(frame), model.mahalanobis(WINE[None]))


def test_other_containers_name_their_labels():
    field = pytest.importorskip("xarray").DataArray(WINE, {"kind": ("row", NAMES)}, ("row", "x"))
    frame = pytest.importorskip("dask.dataframe").from_pandas(FRAME, 2)
    for x in (field, frame):
        assert_each_group(anypca.fit(x, 2, groups="kind"), WINE, NAMES)


def test_kinds_of_labels():
    days = np.array(["2021-01-01", "2020-01-01", "NaT"], "datetime64[ns]")[KINDS]
    for labels in (days, pd.Series(days)):
        groups = anypca.fit(WINE, 2, groups=labels).groups
        assert [str(label)[:7] for label in groups] == ["2020-01", "2021-01", "missing"]
    ordered = pd.Series(pd.Categorical(NAMES, ["c", "unused", "b", "a"]))
    assert anypca.fit(WINE, 2, groups=ordered).groups == ("c", "b", "a")


def test_labels_follow_the_index():
    model = anypca.fit(FRAME.iloc[:, :-1], 2, groups=FRAME["kind"][::-1])
    assert_each_group(model, WINE, NAMES)


@pytest.mark.parametrize("kind", ["sparse", "dask", "list"])
def test_other_containers(kind):
    if kind == "dask":
        x = pytest.importorskip("dask.array").from_array(WINE, 50)
    else:
        x = scipy.sparse.coo_array(WINE) if kind == "sparse" else WINE.tolist()
    assert_each_group(anypca.fit(x, 2, groups=NAMES.tolist()), WINE, NAMES)


def test_images_with_a_label_for_each_pixel(lib):
    images = lib(WINE.reshape(2, 89, 13).transpose(0, 2, 1))
    model = anypca.fit(images, 2, groups=KINDS.reshape(2, 89), feature_axis=1)
    expected = anypca.fit(WINE[KINDS == 1], 2).mahalanobis(WINE).reshape(2, 89)
    assert_allclose(to_numpy(model.mahalanobis(images[None, ...]))[1], expected, rtol=1e-3)


def test_weights_have_one_meaning_in_all_groups():
    weights = np.where(KINDS == 0, 0.5, np.arange(len(WINE)) % 3 * (KINDS + 1.0))
    weights[np.flatnonzero(KINDS == 2)[12:]] = 0  # which takes it out of the others' batch
    x = np.where(weights[:, None] > 0, WINE, np.nan)
    model = anypca.fit(x, 2, groups=KINDS, weights=weights)
    for i in range(3):
        one = anypca.fit(x, 2, weights=weights * (i == KINDS), weight_kind="relative")
        assert_allclose(model.explained_variance[i], one.explained_variance)
        assert model.n_samples[i] == pytest.approx(one.n_samples)


@pytest.mark.parametrize("missing", ["drop", "estimate"])
def test_missing_cells(missing):
    x = np.where(np.random.default_rng(0).random(WINE.shape) < 0.02, np.nan, WINE)
    model = anypca.fit(x, 2, groups=KINDS, missing=missing)
    one = anypca.fit(x[KINDS == 2], 2, missing=missing)
    assert_allclose(model.transform(x[None])[2], one.transform(x), rtol=1e-6)


def test_gradients():
    torch = pytest.importorskip("torch")
    labels, rng = np.repeat([1, 0, 2], [4, 5, 11]), np.random.default_rng(0)
    arrays = [torch.tensor(rng.random(s) + 0.5, requires_grad=True) for s in ((20, 3), (20,))]

    def score(x, weights):
        model = anypca.fit(x, 1, groups=labels, weights=weights, differentiable=True)
        return model.log_likelihood(x[None, :2])

    assert torch.autograd.gradcheck(score, arrays)


def test_the_labels_are_kept(tmp_path):
    model = anypca.fit(WINE, 2, groups=NAMES)
    model.save(tmp_path / "model")
    again = anypca.fit(WINE, 2, groups=NAMES, start=model, solver="krylov")
    copies = anypca.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), again
    for each in (*copies, model.to(np.float32), model.truncate(1), model.whitened()):
        assert each.groups == ("a", "b", "c")
    assert [model[i].groups for i in ([2, 0], np.s_[1:], 0)] == [("c", "a"), ("b", "c"), None]
    jax = pytest.importorskip("jax")
    assert jax.jit(lambda m: m)(model.to(jax.numpy.zeros(1))).groups == ("a", "b", "c")


def test_errors_name_the_group():
    labels = np.where(np.arange(len(WINE)) == 7, "rare", NAMES)
    with pytest.raises(ValueError, match="too few rows for 2 components: 1 in group 'rare'"):
        anypca.fit(WINE, 2, groups=labels)
    with pytest.raises(ValueError, match=r"In group 'rare'.*correction=0"):
        anypca.fit(WINE, 1, groups=labels)
    with pytest.raises(ValueError, match=r"in group 'rare'.*Pass an eps"):
        anypca.fit(WINE, 1, groups=labels, correction=0).mahalanobis(WINE[None])
    x = WINE.copy()
    x[100, 3] = np.nan
    with pytest.raises(ValueError, match=rf"In group '{NAMES[100]}'.*NaN at row 100, column 3\."):
        anypca.fit(x, 2, groups=NAMES)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"groups": KINDS[1:]}, "a label for each of the 178 rows"),
        ({"groups": "kind"}, "no column 'kind'"),
        ({"groups": KINDS, "n_components": 0.9}, "cannot be a share"),
        ({"groups": KINDS, "batch_dims": 1}, "either groups or batch_dims"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ValueError, match=message):
        anypca.fit(WINE, **arguments)


@main_transforms
def test_a_trace_is_refused(transform):
    with pytest.raises(Exception, match="cannot run under a compiler"):
        transform(lambda x: (anypca.fit(x, 2, groups=KINDS).mean,), WINE)


def test_one_huge_group_is_neither_copied_nor_matched_by_padding():
    x = np.random.default_rng(0).standard_normal((400_000, 32))
    labels = np.minimum(np.arange(len(x)) // 10, 200)
    tracemalloc.start()
    model = anypca.fit(x, 2, groups=labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.8 * x.nbytes
    assert_allclose(model.mean[-1], x[2000:].mean(axis=0))


def test_waits_do_not_grow_with_the_number_of_groups():
    torch = pytest.importorskip("torch")
    from stand_ins.card import Card

    waits, rng = [], np.random.default_rng(0)
    for count in (32, 256):
        labels = np.repeat(np.arange(count), rng.integers(60, 100, count))
        with Card() as card:
            x = torch.from_numpy(rng.standard_normal((len(labels), 20))).float().cuda()
            with card.trace() as trace:
                anypca.fit(x, 3, groups=labels)
        waits.append(trace.waits)
    assert waits[1] <= waits[0] <= 3


@pytest.mark.parametrize("shares", [(0.1, 0), (0, 0.1), (0.002, 0.1), (0.3, 0.05)], ids=str)
def test_each_group_fills_its_gaps_as_it_would_alone(lib, shares):
    rng, labels = np.random.default_rng(0), np.repeat([0, 1], 200)
    x = rng.normal(size=(400, 3)) @ rng.normal(size=(3, 8))
    x += rng.normal(size=(400, 8)) * np.linspace(0.05, 1, 8)
    new = lib(np.where(rng.random((30, 8)) < 0.2, np.nan, x[:30]))
    x[rng.random(x.shape) < np.repeat(shares, 200)[:, None]] = np.nan
    model = anypca.fit(lib(x), 3, groups=labels, missing="estimate")
    together = to_numpy(model.impute(new[None, ...]))
    for label in (0, 1):
        alone = to_numpy(anypca.fit(lib(x[labels == label]), 3, missing="estimate").impute(new))
        for found in (to_numpy(model[label].impute(new)), together[label]):
            assert_allclose(found, alone, atol=lib.tolerance(1e-8, 1e-3))


@pytest.mark.parametrize("name", ["bootstrap", "monitor", "drop_outliers", "cross_validate"])
def test_statistics_that_fit_again_refuse_groups(name):
    x = np.random.default_rng(0).normal(size=(60, 4))
    with pytest.raises(ValueError, match="needs a single PCA"):
        getattr(anypca.stats, name)(x, 2, groups=np.arange(60) % 2)


@pytest.mark.parametrize("n_rows", [1, 3, 4])
@pytest.mark.parametrize("kind", ["pandas", "dask", "anndata"])
def test_the_rows_of_a_table_are_never_dealt_out_to_the_members(kind, n_rows):
    """Three rows have the shape of a vector for each of three members."""
    numbers = FRAME.drop(columns="kind")
    table = numbers[:n_rows]
    if kind == "dask":
        table = pytest.importorskip("dask.dataframe").from_pandas(table, 1)
    elif kind == "anndata":
        table = pytest.importorskip("containers").cells(table.to_numpy())
    grouped = anypca.fit(numbers, 2, groups=NAMES)
    batch = anypca.fit(WINE[:150].reshape(3, 50, -1), 2, batch_dims=1)
    statistics = (anypca.stats.row_cos2, anypca.stats.hotelling_t2)
    calls = [batch.transform, batch.mahalanobis, *(partial(each, grouped) for each in statistics)]
    for call in (*calls, grouped.transform, grouped.impute, grouped.project, grouped.remove):
        with pytest.raises(ValueError, match=r"one member at a time, as model\[i\]"):
            call(table)
    with pytest.raises(ValueError, match="one member at a time"):
        grouped.inverse_transform(grouped[0].transform(numbers[:n_rows]))
    assert grouped.mahalanobis(numbers[:n_rows]).shape == (3, n_rows)
