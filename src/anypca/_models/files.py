"""The container: safetensors for arrays, with a description and a checksum in its header."""

import hashlib
import os
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple, TypeAlias

import safetensors
import safetensors.numpy

from anypca._backend import HostArray
from anypca._models.format import NEWEST_VERSION

FilePath: TypeAlias = str | os.PathLike[str]


class Contents(NamedTuple):
    version: int
    description: str  # JSON
    arrays: dict[str, HostArray]

    def checksum(self) -> str:
        digest = hashlib.sha256(self.description.encode())
        for name, array in sorted(self.arrays.items()):
            digest.update(f"{name} {array.dtype.name} {array.shape}".encode())
            digest.update(array.tobytes())
        return digest.hexdigest()


def write(path: FilePath, contents: Contents) -> None:
    metadata = {
        "anypca_format": str(contents.version),
        "description": contents.description,
        "sha256": contents.checksum(),
    }
    data, target = safetensors.numpy.save(contents.arrays, metadata), Path(path)
    if target.exists() and not target.is_file():  # a pipe or a device, which has to stay one
        target.write_bytes(data)
    else:
        _replace(target.resolve(), data)


def _replace(target: Path, data: bytes) -> None:
    """Write a draft beside `target` and rename it, so that a failure leaves the old file."""
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {target}: there is no folder {target.parent}.")
    # Only its owner can enter this folder, so no one else reads the draft before it has its mode.
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".anypca-") as folder:
        draft = Path(folder, "draft")
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def read(path: FilePath) -> Contents:
    try:
        with safetensors.safe_open(os.fspath(path), "numpy") as file:
            metadata = file.metadata() or {}
            version = _checked_version(path, metadata.get("anypca_format", ""))
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is damaged, or is not a safetensors file: {error}") from error
    contents = Contents(version, metadata.get("description", ""), arrays)
    if metadata.get("sha256") != contents.checksum():
        raise ValueError(f"{path} is damaged: its contents do not match their checksum.")
    return contents


def _checked_version(path: FilePath, version: str) -> int:
    if not (version.isdecimal() and int(version) > 0):
        raise ValueError(f"{path} is a safetensors file, but not one that anypca saved.")
    if int(version) > NEWEST_VERSION:
        raise ValueError(
            f"{path} has format version {version}, which is newer than this anypca's "
            f"{NEWEST_VERSION}. Upgrade anypca to read it."
        )
    return int(version)
