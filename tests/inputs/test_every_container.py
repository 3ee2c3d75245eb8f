"""Every container, through every entry point, gives the answer of the plain array."""

import functools
import tracemalloc

import dask
import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_limits

import anypca
from anypca import plot, stats
from anypca._inputs.containers import anndata as anndata_adapter
from anypca._linalg import HOST
from anypca._pca import buffer
from anypca.sklearn import PCA, FastICA, IncrementalPCA, KernelPCA, TruncatedSVD
from containers import CONTAINERS, LAZY


def mostly_zeros(n, d, share):
    """Whole numbers below 16, which float8 holds exactly."""
    rng = np.random.default_rng(0)
    peaks = np.linspace(15, 2, d)
    return np.ceil(rng.random((n, d)) * peaks) * (rng.random((n, d)) < share)


X = mostly_zeros(60, 4, 0.4)
WEIGHTS = np.arange(60) % 3


def dense(result):
    return np.asarray(result.compute() if hasattr(result, "compute") else result, np.float64)


def there_and_back(model, x):
    return model.inverse_transform(model.transform(x))


AXES = Figure().subplots()  # making new ones would take longer than all else


def drawn(x):
    plot.scores(anypca.fit(x, 2), x, ax=AXES)
    points = max((line.get_xydata() for line in AXES.lines), key=len)
    for line in AXES.lines:
        line.remove()
    return points


def monitored(x):
    monitor = stats.monitor(x, 2, limits="theoretical", robust=False)
    return dense(monitor.score(x).t2) / monitor.calibrate(x, robust=False).t2_limit


ENTRY_POINTS = {
    "fit": lambda x: anypca.fit(x, 2, weights=WEIGHTS, standardize=True).components,
    "groups": lambda x: anypca.fit(x, 2, groups=WEIGHTS).components,
    "transform": lambda x: there_and_back(anypca.fit(x, 2), x),
    "reconstruction_error": lambda x: anypca.fit(x, 2).reconstruction_error(x),
    "log_likelihood": lambda x: anypca.fit(x, 2).log_likelihood(x),
    "remove": lambda x: anypca.fit(x, 2).remove(x, [0]),
    "impute": lambda x: (model := anypca.fit(x, 2)).transform(model.impute(x)),
    "Accumulator": lambda x: anypca.Accumulator().update(x).update(x, WEIGHTS).fit(2).components,
    "fit_batches": lambda x: anypca.fit_batches([x, x], 2, select=lambda x: x).components,
    "fit_kernel": lambda x: anypca.fit_kernel(x, 2).transform(x),
    "fit_ica": lambda x: anypca.fit_ica(x, 2).transform(x),
    "stats": lambda x: stats.row_cos2(anypca.fit(x, 2), x),
    "monitor": monitored,
    "plot": drawn,
    "PCA": lambda x: PCA(2).fit(x, sample_weight=WEIGHTS).transform(x),
    "IncrementalPCA": lambda x: IncrementalPCA(2).partial_fit(x).transform(x),
    "KernelPCA": lambda x: KernelPCA(2, kernel="rbf", gamma=0.01).fit(x).transform(x),
    "FastICA": lambda x: FastICA(2, tol=1e-8).fit_transform(x),
    "TruncatedSVD": lambda x: TruncatedSVD(2).fit_transform(x),
}


@functools.cache
def of_plain_array(entry):
    return dense(ENTRY_POINTS[entry](X))


@pytest.fixture(scope="module", params=CONTAINERS)
def container(request, tmp_path_factory):
    return CONTAINERS[request.param](X, tmp_path_factory.mktemp("container"))


@pytest.fixture(autouse=True)
def one_chunk_at_a_time():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.mark.parametrize("entry", ENTRY_POINTS)
def test_the_answer_is_that_of_the_plain_array(container, entry, monkeypatch):
    monkeypatch.setattr(anndata_adapter, "_PAGE_ENTRIES", 70)
    wanted, result = of_plain_array(entry), ENTRY_POINTS[entry](container)
    # Narrow input gives a float32 model, and `remove` rounds its result to the input's dtype.
    tolerance = {"bfloat16": 2**-8, "float32": 2e-4}.get(_precision(container, result), 1e-8)
    assert_allclose(dense(result), wanted, atol=tolerance * abs(wanted).max())


def _precision(container, result):
    if str(getattr(result, "dtype", "")) == "bfloat16":
        return "bfloat16"
    is_wide = str(getattr(container, "dtype", "float64")) in ("float64", "object")
    return "float64" if is_wide else "float32"


LARGE = mostly_zeros(5000, 100, 0.02)
BOUNDED = {
    "fit and transform": lambda x: dense(anypca.fit(x, 2).transform(x)),
    "Accumulator": lambda x: anypca.Accumulator().update(x).fit(2),
    "PCA": lambda x: PCA(2).fit_transform(x),
    "fit_ica": lambda x: anypca.fit_ica(x, 1, tol=0.5),
    "fit_kernel": lambda x: anypca.fit_kernel(x, 1, landmarks=5),
}


@pytest.mark.parametrize("kind", LAZY)
def test_nothing_lazy_or_sparse_is_filled_in(kind, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(buffer, "_MOST_ROWS", 2**9)
    monkeypatch.setattr(type(HOST), "block_size", 2**14)
    monkeypatch.setattr(anndata_adapter, "_PAGE_ENTRIES", 2**11)
    small, x = (LAZY[kind](rows, tmp_path_factory.mktemp("lazy")) for rows in (X, LARGE))
    for entry, call in BOUNDED.items():
        call(small)  # which imports what it needs
        tracemalloc.start()
        with threadpool_limits(1):  # each further worker holds a block of its own
            call(x)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < LARGE.nbytes / 2, (entry, peak)
