"""The inputs of `sweep.py`: rows drawn at random, and the interfaces that users hold them in."""

import math
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import anndata
import dask.array
import h5py
import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import scipy.sparse
import torch
import xarray as xr

import anypca
import inputs
from anypca import stats

jax.config.update("jax_enable_x64", True)  # or its float64 cases would be float32 ones

_SPARSE_SHARE = 0.05  # of the cells, which the sparse interface keeps
_MISSING_SHARE = 0.1
_SHORTEST_SIDE = 4

SPECTRA: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "harmonic": lambda i: i**-0.5,
    "flat": np.ones_like,
    "steep": lambda i: i**-1.5,
    "spiked": lambda i: np.where(i <= 5, 10.0 - i, 1.0),
    "deficient": lambda i: np.where(i <= max(len(i) // 3, 3), i**-0.5, 0),
}


def unaligned(x: np.ndarray) -> np.ndarray:
    """Rows that start one byte off, as a tensor in a safetensors file may."""
    rows = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    rows[...] = x
    return rows


def memmap(x: np.ndarray) -> np.ndarray:
    with tempfile.TemporaryFile() as file:
        x.tofile(file)
        return np.memmap(file, x.dtype, "r", shape=x.shape)


def sparse(x: np.ndarray) -> scipy.sparse.csr_array:
    return scipy.sparse.csr_array(x * (np.random.default_rng(0).random(x.shape) < _SPARSE_SHARE))


INTERFACES: dict[str, Callable[[np.ndarray], Any]] = {
    "array": np.asarray,
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "unaligned": unaligned,
    "tensor": torch.from_numpy,
    "unaligned-tensor": lambda x: torch.from_numpy(unaligned(x)),
    "jax": jax.numpy.asarray,
    "pandas": lambda x: pd.DataFrame(x).add_prefix("x"),
    "polars": lambda x: pl.from_numpy(x, orient="row"),
    "arrow": lambda x: pa.table({f"x{i}": column for i, column in enumerate(x.T)}),
    "anndata": anndata.AnnData,
    "xarray": lambda x: xr.DataArray(x, dims=("time", "place")),
    "memmap": memmap,
    "hdf5": lambda x: h5py.File(tempfile.TemporaryFile(), "w").create_dataset("x", data=x),  # noqa: SIM115
    "dask": lambda x: dask.array.from_array(x, (max(len(x) // 8, 1000), -1), name=False),
    "sparse": sparse,
}
_CONTAINERS: dict[str, Callable[[np.ndarray], Any]] = {
    "pandas": lambda x: pd.DataFrame(x, copy=False),
    "polars": INTERFACES["polars"],
    "arrow": INTERFACES["arrow"],
    "xarray": INTERFACES["xarray"],
}
ALL = tuple(INTERFACES)
DENSE = tuple(name for name in ALL if name != "sparse")
IN_MEMORY = tuple(name for name in DENSE if name not in ("hdf5", "dask"))
ARRAYS = ("array", "fortran", "strided", "unaligned", "tensor", "unaligned-tensor")
TENSORS = ("tensor", "unaligned-tensor")
MODELS = ("array", "tensor", "pandas")  # one for each kind of model: plain, torch's and labelled


class Limits(NamedTuple):
    """What a function takes, or what it and its peers can do in a second or so."""

    rows: float = math.inf
    features: float = 50_000
    components: float = 256
    values: float = math.inf
    tall: bool = False  # whether it needs many more rows than features, and full rank
    broad: bool = False  # whether only the features cost time, so that a large case needs many
    options: tuple[str, ...] = ()  # those of `fit` that are drawn


class Draw(NamedTuple):
    rows: np.ndarray
    k: int
    options: dict[str, Any]
    label: str


def draw(rng: np.random.Generator, most_values: float, limits: Limits) -> Draw:
    """Rows with from a twentieth of `most_values` up to all of them, of any shape."""

    def between(low: float, high: float) -> int:
        return round(math.exp(rng.uniform(math.log(low), math.log(max(low, high)))))

    most_values = min(most_values, limits.values)
    values = between(most_values / 20, most_values)
    longest = math.sqrt(values / (10 if limits.tall else 1))  # of the shorter side
    short = between(max(longest / 4 if limits.broad else 0, _SHORTEST_SIDE), longest)
    is_tall = limits.tall or rng.random() < 0.7
    d = int(min(short if is_tall else values // short, limits.features))
    n = int(min(max(values // d, 30), limits.rows))
    k = between(2, min(n // 3, d - 1, limits.components))
    spectrum = rng.choice([name for name in SPECTRA if not (limits.tall and name == "deficient")])
    dtype, mean = rng.choice(["float32", "float64"]), rng.choice([0, 0.5, 100])
    deviations = SPECTRA[spectrum](np.arange(1.0, d + 1))
    k = min(k, np.count_nonzero(deviations) - 1)
    rows = inputs.gaussian(n, d, deviations, dtype, rng.integers(2**32))
    rows += mean * np.sqrt(np.mean(deviations**2))
    choices = {"standardize": True, "whiten": True, "weights": rng.integers(1, 4, n)}
    options = {name: choices[name] for name in limits.options if rng.random() < 0.2}
    label = f"{n}×{d} k={k} {dtype} {spectrum} +{mean:g}σ {' '.join(options)}"
    return Draw(rows, k, options, label.strip())


@dataclass
class Case:
    """A draw in one interface. What is cached is made in a first run, which is not timed."""

    drawn: Draw
    interface: str

    def __post_init__(self) -> None:
        self.k, self.options, self.hold = (
            self.drawn.k,
            self.drawn.options,
            INTERFACES[self.interface],
        )
        self.x = self.hold(self.drawn.rows)
        self.n, self.d = self.drawn.rows.shape
        self._made: dict[Any, Any] = {}

    def once(self, make: Callable[["Case"], Any]) -> Any:
        if make not in self._made:
            self._made[make] = make(self)
        return self._made[make]

    @property
    def array(self) -> np.ndarray:
        """The rows for code written in NumPy, which has to convert them at each call."""
        return as_numpy(self.x)

    @property
    def native(self) -> Any:
        """The same for code that works on torch's and JAX's arrays too."""
        return self.x if isinstance(self.x, torch.Tensor | jax.Array) else self.array

    @cached_property
    def model(self) -> anypca.PCAModel:
        return anypca.fit(self.x, self.k, **self.options)

    @cached_property
    def whole(self) -> anypca.PCAModel:
        return anypca.fit(self.x, **self.options)

    @cached_property
    def monitor(self) -> stats.Monitor:
        return stats.monitor(self.x, self.k, limits=(20, 20), robust=False, **self.options)

    @cached_property
    def scores(self) -> Any:
        return self.model.transform(self.native)

    @cached_property
    def gappy(self) -> Any:
        hidden = np.random.default_rng(0).random((self.n, self.d)) < _MISSING_SHARE
        return self.hold(np.where(hidden, np.nan, self.drawn.rows))

    @cached_property
    def groups(self) -> np.ndarray:
        return np.random.default_rng(0).integers(5, size=self.n)


def as_numpy(x: Any) -> np.ndarray:
    x = x.X if isinstance(x, anndata.AnnData) else x
    return x.toarray() if scipy.sparse.issparse(x) else np.asarray(x)


Call = Callable[[Case], Any]


class Entry(NamedTuple):
    """A public name, raced against the fastest of its peers.

    Attributes:
        name: The public name, and after a comma what is special about this call of it.
        ours: The call.
        peers: Other ways to do that job. One gives `NotImplemented` where it does not apply.
        interfaces: Those that it takes. The others are compared with the first.
        limits: On the cases.
        cases: How many are drawn for each seed and size.
        is_right: Tells whether a peer's answer is accurate enough to count.
    """

    name: str
    ours: Call
    peers: dict[str, Call]
    interfaces: tuple[str, ...] = MODELS
    limits: Limits = Limits()
    cases: int = 1
    is_right: Callable[[Case, Any], bool] = lambda case, answer: True


def by_hand(name: str, ours: Call, lines: Call, *arguments: Any, **options: Any) -> Entry:
    """An entry whose peer is the few lines that a user would write."""
    return Entry(name, ours, {"by hand": lambda c: _rewrapped(c, lines(c))}, *arguments, **options)


def _rewrapped(c: Case, answer: Any) -> Any:
    """Whoever passes labelled rows wants a matrix with a line for each in the same container."""
    if c.interface not in _CONTAINERS:
        return answer
    if isinstance(answer, tuple):
        return tuple(_rewrapped(c, part) for part in answer)
    has_lines = isinstance(answer, np.ndarray) and answer.ndim == 2 and len(answer) == c.n
    return _CONTAINERS[c.interface](answer) if has_lines else answer
