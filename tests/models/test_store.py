import dataclasses
import os
import stat

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

import anypca
import anypca.stats
from anypca._models import store
from anypca._models.format import FIELDS, Field
from backends import to_numpy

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
    safetensors.numpy.save_file({}, path, {"anypca_format": "99"})
    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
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


@pytest.mark.skipif(os.name != "posix", reason="needs modes")
def test_a_file_keeps_its_mode_and_a_new_one_follows_the_umask(path):
    model, link, new = anypca.fit(ROWS, 1), path.with_name("link"), path.with_name("new")
    link.symlink_to(path)
    path.chmod(0o600)
    before = os.umask(0o027)
    try:
        model.save(link)
        model.save(new)
    finally:
        os.umask(before)
    assert [stat.S_IMODE(file.stat().st_mode) for file in (path, new)] == [0o600, 0o640]
    assert link.is_symlink()
    assert anypca.load(path).n_components == 1


@pytest.mark.skipif(os.name != "posix", reason="needs named pipes")
def test_a_pipe_is_written_to(path):
    os.mkfifo(pipe := path.with_name("pipe"))
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        anypca.fit(ROWS, 1).save(pipe)
        path.write_bytes(reader.read())
    assert pipe.is_fifo()
    assert anypca.load(path).n_components == 1


@pytest.mark.parametrize("kind", FIELDS)
def test_the_format_lists_every_attribute(kind):
    attributes = {field.name for field in dataclasses.fields(store._KINDS[kind]) if field.init}
    attributes -= {"_coupling"}  # only its gradient matters, and files hold no gradients
    assert attributes == {field.name for field in FIELDS[kind]}


def test_a_class_can_grow_while_its_files_stay(path, monkeypatch):
    monkeypatch.setattr(store, "_KINDS", {})

    @dataclasses.dataclass
    class Before(store.Record, kind="example"):
        size: int

    monkeypatch.setitem(FIELDS, "example", (Field("size"),))
    Before(3).save(path)

    @dataclasses.dataclass
    class After(store.Record, kind="example"):
        added: tuple
        size: int

    changed = Field("size"), Field("added", since=2, default=())
    monkeypatch.setitem(FIELDS, "example", changed)
    assert anypca.load(path) == After((), 3)
    for record, version in [(After((), 3), "1"), (After((7,), 3), "2")]:
        record.save(path)
        assert anypca.load(path) == record
        with safetensors.safe_open(path, "numpy") as file:
            assert file.metadata()["anypca_format"] == version
