import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from anypca._linalg import engine_of
from anypca.torch import fit_distributed
from anypca.torch._channel import message_device
from contract import assert_contract, with_spectrum

ROWS = with_spectrum(400, 30, "steep") + 1e3
ERRORS = {
    "nan": "NaN at row 0, column 0 of rank 2",
    "text": "On rank 1: PCA needs real numbers",
    "width": "30 features, but rank 1 has 29",
    "options": "but rank 1 passed",
    "one sketch": "but rank 2 passed a sketch of 10",
    "other scales": "Rank 1 passed other values",
    "too many": "at most 30",
    "nothing": "0 rows",
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """What each of three ranks found."""
    folder, script = tmp_path_factory.mktemp("ranks"), Path(__file__).with_name("ranks.py")
    np.save(folder / "rows.npy", ROWS)
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    ranks = [
        subprocess.Popen(
            [sys.executable, script, rank, folder], env=environment | {"LOCAL_RANK": rank}
        )
        for rank in "012"
    ]
    try:
        assert [rank.wait(120) for rank in ranks] == [0, 0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    return [pickle.loads((folder / f"rank{rank}").read_bytes()) for rank in range(3)]


def test_three_ranks(results):
    for backend in ("gloo", "nccl"):
        for name in results[1][backend]:
            found = {rank: r[backend][name] for rank, r in enumerate(results) if name in r[backend]}
            assert len(found) == (2 if name == "subgroup" else 3)
            if name in ERRORS:
                assert all(ERRORS[name] in str(error) for error in found.values()), found
                continue
            if name == "inexact":  # variances fall as i⁻⁴, and float32 resolves 1.2e-5 of the first
                assert {model.rank for model, _ in found.values()} == {17}
                continue
            if name == "sketches":
                exact = np.linalg.eigvalsh(np.cov(ROWS.T))[::-1]
                for model, _ in found.values():
                    error = abs(exact[:2] - np.asarray(model.explained_variance)).max() / exact[0]
                    assert error < model.diagnostics.sketch_error < 1e-3
                continue
            weights = np.r_[[3] * 7, [1] * 393] if name == "weights" else None
            given = {"center": ROWS[0], "standardize": ROWS[1]} if "given" in name else {}
            assert_contract(first := found[1][0], ROWS, weights=weights, **given)
            for rank, (model, device) in found.items():
                assert np.array_equal(model.components, first.components), name
                is_on_card = backend == "nccl" and name != "numpy"
                assert device == (f"cuda:{rank}" if is_on_card else "cpu")
    assert [result["current card"] for result in results] == [0, 0, 0]
    assert max(result["longest pickle"] for result in results) < 8 * 30 * 20  # any of the matrices


def test_without_a_process_group():
    with pytest.raises(RuntimeError, match="init_process_group"):
        fit_distributed(torch.eye(3))


def test_cupy_rows_are_sent_from_their_own_card(cupy_lib, monkeypatch):
    monkeypatch.setattr("torch.distributed.get_backend_config", lambda group: "cuda:nccl")
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert message_device(None, engine_of(cupy_lib(ROWS))) == torch.device("cuda", 0)
