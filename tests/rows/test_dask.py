import os
import threading
import time
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_limits

import anypca
from anypca._rows.dense import DenseRows
from contract import assert_contract, with_spectrum
from process_state import process_state

ROWS = with_spectrum(400, 30, "steep") + 1e3


@pytest.mark.parametrize("chunks", [-1, (37, 7), ((1, 0, 299, 100), 30)], ids=str)
@pytest.mark.parametrize("solver", ["auto", "svd", "krylov"])
def test_any_chunking(chunks, solver):
    for dtype in ("float32", "float64"):
        rows = ROWS.astype(dtype)
        model = anypca.fit(da.from_array(rows, chunks), 20, solver=solver)
        assert type(model.components) is np.ndarray
        assert_contract(model, rows)


def test_weights_and_more_axes():
    real = np.random.default_rng(0).random((20, 20)) < 0.7
    images = np.moveaxis(np.where(real[..., None], ROWS.reshape(20, 20, 30), np.nan), -1, 1)
    for weights in (real, da.from_array(real, 3)):
        model = anypca.fit(da.from_array(images, 8), 3, feature_axis=1, weights=weights)
        assert_contract(model, ROWS[real.ravel()])


def test_chunks_of_unknown_length():
    x = da.from_array(ROWS, (100, 30))
    kept, rows = x[x[:, 0] > 1e3], ROWS[ROWS[:, 0] > 1e3]
    model = anypca.fit(kept, 3)
    assert_contract(model, rows)
    assert_allclose(model.transform(kept).compute(), model.transform(rows))


def test_transform_is_lazy():
    model, x = anypca.fit(ROWS, 3, whiten=True), da.from_array(ROWS, (150, 7))
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("it computed")):
        scores, errors = model.transform(x), model.reconstruction_error(x)
        restored = model.inverse_transform(scores)
        with pytest.raises(ValueError, match="30 features"):
            model.transform(x[:, :29])
    assert_allclose(scores.compute(), model.transform(ROWS))
    assert_allclose(errors.compute(), model.reconstruction_error(ROWS))
    assert_allclose(restored.compute(), model.inverse_transform(model.transform(ROWS)))


def test_nan_is_located_in_the_whole_array():
    rows = ROWS.copy()
    rows[333, 21] = np.nan
    with pytest.raises(ValueError, match="row 333, column 21"):
        anypca.fit(da.from_array(rows, (50, 7)))


def test_no_task_outlives_a_fit_that_fails(monkeypatch):
    started, moments = threading.Event(), DenseRows.moments

    def slow_or_damaged(rows, *args, **kwargs):
        if rows.labels.first_row == (0,):
            started.wait(10)
            raise OSError("damaged")
        started.set()
        time.sleep(0.1)
        return moments(rows, *args, **kwargs)

    monkeypatch.setattr(DenseRows, "moments", slow_or_damaged)
    with threadpool_limits(2), dask.config.set(num_workers=2):
        before = process_state()
        with pytest.raises(OSError, match="damaged"):
            anypca.fit(da.from_array(ROWS, (200, 30)))
        assert process_state() == before


def test_a_cluster_that_loses_a_worker(tmp_path):
    marker = str(tmp_path / "died")

    def die_once(block, block_id=None):
        if block_id[0] == 5 and not Path(marker).exists():
            Path(marker).touch()
            os._exit(1)
        return block

    x = da.from_array(ROWS, (40, 30))
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster):
        model = anypca.fit(x.map_blocks(die_once, meta=ROWS[:0]), 5)
        iterated = anypca.fit(x, 5, solver="krylov")
        scores = model.transform(x).compute()
    assert Path(marker).exists()
    assert_contract(model, ROWS)
    assert_contract(iterated, ROWS)
    assert_allclose(scores, model.transform(ROWS))
