"""The array libraries and devices that tests run on."""

import importlib.util
import os
from collections.abc import Callable
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pytest

from contract import to_numpy
from stand_ins import cupy_imitation

__all__ = ["LIBRARIES", "Library", "to_numpy", "unplug_all"]

_plugged_in = {}


@dataclass(frozen=True)
class Library:
    name: str
    asarray: Callable
    has_float64: bool = True
    context: Callable = nullcontext  # its device exists only inside this
    pickles: bool = True  # whether its arrays survive a pickle. MLX narrows float64 ones

    def __call__(self, x, dtype=None):
        """`x` as an array of this library. Floats are float32 where it has nothing wider."""
        x = np.array(x, dtype=dtype)
        if x.dtype == np.float64 and not self.has_float64:
            x = x.astype(np.float32)
        self.plug_in()
        return self.asarray(x)

    def plug_in(self):
        """Open its context until the end of the test."""
        if self.name not in _plugged_in:
            _plugged_in[self.name] = stack = ExitStack()
            stack.enter_context(self.context())

    def owns(self, x):
        probe = self(np.zeros(1))
        return type(x) is type(probe) and getattr(x, "device", 0) == getattr(probe, "device", 0)

    def tolerance(self, double=1e-9, single=2e-4):
        """For results from `self(x)` with `x` in float64."""
        return double if self.has_float64 else single


def unplug_all():
    while _plugged_in:
        _plugged_in.popitem()[1].close()


def _read_only(x):
    x.flags.writeable = False
    return x


def _installed(module):
    return importlib.util.find_spec(module) is not None


@contextmanager
def _stand_in_card():
    from stand_ins.card import Card

    def skip(*args, **kwargs):
        pytest.skip("torch's compiler cannot trace the stand-in card")

    with mock.patch("torch.compile", skip), mock.patch("torch.export.export", skip), Card():
        yield


def _cupy():
    """CuPy imports without a card, and fails at its first array."""
    is_real = _installed("cupy") and importlib.import_module("cupy").is_available()
    if not is_real:
        cupy_imitation.install()
    return Library("cupy" if is_real else "cupy-imitation", importlib.import_module("cupy").asarray)


def _libraries():
    yield Library("numpy", _read_only)
    if _installed("torch"):
        import torch

        yield Library("torch", torch.from_numpy)
        yield Library("torch-card", lambda x: torch.from_numpy(x).cuda(), context=_stand_in_card)
        if torch.cuda.is_available():
            yield Library("torch-cuda", lambda x: torch.from_numpy(x).cuda())
    yield _cupy()
    if _installed("jax"):
        import jax

        jax.config.update("jax_num_cpu_devices", 2)  # for sharded arrays. It cannot be set later
        yield Library("jax", jax.device_put, has_float64=False)
    if _installed("dpnp"):
        import dpnp

        yield Library(
            "dpnp", dpnp.asarray, dpnp.empty(0).sycl_device.has_aspect_fp64, pickles=False
        )
    if _installed("mlx"):
        import mlx.core as mx

        yield Library(
            "mlx",
            lambda x: mx.array(x, getattr(mx, x.dtype.name, None)),
            mx.default_device() == mx.cpu,
            pickles=False,
        )
    if _installed("array_api_strict"):
        import array_api_strict as strict

        for name in ("device1", "no_float64"):
            device = strict.Device(name)
            yield Library(
                f"strict-{name}",
                lambda x, at=device: strict.asarray(x, device=at),
                name == "device1",
            )


def _chosen():
    """Those that ANYPCA_BACKENDS names, which must all be there, or else all that are installed."""
    found = {library.name: library for library in _libraries()}
    names = os.environ.get("ANYPCA_BACKENDS", "").split() or list(found)
    if missing := set(names) - set(found):
        raise RuntimeError(f"ANYPCA_BACKENDS names {sorted(missing)}, but found {list(found)}.")
    return [found[name] for name in names]


LIBRARIES = _chosen()
