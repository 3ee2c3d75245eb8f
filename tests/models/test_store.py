from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal

import anypca
from backends import to_numpy

FIXTURES = Path(__file__).parents[1] / "fixtures"
ROWS = np.array([[1, 2, 0], [2, 1, 4], [4, 5, 1], [7, 3, 3], [0, 0, 9]], float)


@pytest.fixture
def path(tmp_path):
    anypca.fit(ROWS, 2).save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def test_round_trip(lib, path):
    x = lib(np.stack([ROWS, ROWS[::-1] ** 2]))
    weights = np.array([[1, 2, 3, 1, 0], [1, 1, 1, 1, 1]])
    model = anypca.fit(x, 2, batch_dims=1, weights=weights, standardize=True, whiten=True)
    model.save(path)
    assert isinstance(anypca.load(path).components, np.ndarray)
    loaded = anypca.load(str(path), like=x)
    assert loaded.diagnostics == model.diagnostics
    assert_array_equal(to_numpy(loaded.transform(x)), to_numpy(model.transform(x)))
    for name in ("rank", "n_samples", "singular_values", "noise_variance"):
        assert_array_equal(to_numpy(getattr(loaded, name)), to_numpy(getattr(model, name)))


def test_version_1_model(lib):
    model = anypca.load(FIXTURES / "model-v1.safetensors", like=lib(ROWS))
    values, vectors = np.linalg.eigh(np.corrcoef(ROWS.T))
    expected = (
        (ROWS - ROWS.mean(0)) / ROWS.std(0, ddof=1) @ vectors[:, :0:-1] / values[:0:-1] ** 0.5
    )
    assert_allclose(abs(to_numpy(model.transform(lib(ROWS)))), abs(expected), atol=lib.tolerance())
    assert (model.feature_names, model.n_samples) == (("a", "β", 3), 5)


def test_version_1_accumulator():
    total = anypca.load(FIXTURES / "accumulator-v1.safetensors").update(ROWS[3:])
    assert_allclose(total.fit().explained_variance, np.linalg.eigvalsh(np.cov(ROWS.T))[::-1])


def test_damage_anywhere_is_noticed(path):
    whole = path.read_bytes()
    for length in (0, 5, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="damaged"):
            anypca.load(path)
    for position in range(0, len(whole), 3):
        if whole[position : position + 1] != b" ":
            path.write_bytes(
                whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :]
            )
            with pytest.raises(ValueError, match=r"damaged|not one that anypca saved"):
                anypca.load(path)


def test_foreign_newer_and_missing_files(path):
    safetensors.numpy.save_file({"weight": ROWS}, path)
    with pytest.raises(ValueError, match="not one that anypca saved"):
        anypca.load(path)
    safetensors.numpy.save_file({}, path, {"anypca_format": "2"})
    with pytest.raises(ValueError, match=r"version 2.*Upgrade"):
        anypca.load(path)
    with pytest.raises(FileNotFoundError):
        anypca.load(path.with_name("absent"))


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        anypca.fit(ROWS, 1).save(path)
    assert anypca.load(path).n_components == 2
    assert list(path.parent.iterdir()) == [path]
