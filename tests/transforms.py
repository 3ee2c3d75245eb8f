"""The compilers and transforms of torch and JAX. Each takes and gives NumPy arrays."""

from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

from contract import assert_contract, to_numpy


def pairs(model):
    return model.explained_variance, model.components


def check(answer, x, **options):
    model = SimpleNamespace(explained_variance=answer[0], components=answer[1], diagnostics=None)
    assert_contract(model, x, **options)


def _torch(name, function, arrays):
    import torch

    class Module(torch.nn.Module):
        def forward(self, *tensors):
            return function(*tensors)

    tensors = tuple(map(torch.as_tensor, arrays))
    torch.compiler.reset()
    if name == "export":
        return torch.export.export(Module(), tensors).module()(*tensors)
    if "vmap" in name:  # the first member is a decoy
        function, tensors = torch.vmap(function), [torch.stack([t.flip(0), t]) for t in tensors]
    if "compile" in name:  # the default backend takes seconds, and has a test of its own
        options = {"backend": "aot_eager", "dynamic": "dynamic" in name}
        function = torch.compile(function, fullgraph=True, **options)
    results = function(*tensors)
    return [each[1] for each in results] if "vmap" in name else results


def _jax(name, function, arrays):
    import jax

    if name == "jit":
        return jax.jit(function)(*arrays)
    stacked = [np.stack([array[::-1], array]) for array in arrays]
    if name == "vmap":
        return [each[1] for each in jax.vmap(function)(*stacked)]
    results = jax.lax.scan(lambda _, members: (None, function(*members)), None, stacked)[1]
    return [each[1] for each in results]


class Transform:
    def __init__(self, name):
        self.library, _, self.name = name.partition(" ")

    @contextmanager
    def _precision(self, arrays):
        library = pytest.importorskip(self.library)
        if self.library == "torch":
            yield
            return
        with library.enable_x64(any(array.dtype == np.float64 for array in arrays)):
            yield

    def __call__(self, function, *arrays):
        """`function` gives a tuple of arrays."""
        with self._precision(arrays):
            results = (_torch if self.library == "torch" else _jax)(self.name, function, arrays)
            return [to_numpy(each) for each in results]

    def gradients(self, loss, *arrays):
        """For each of the `arrays`."""
        library, positions = pytest.importorskip(self.library), tuple(range(len(arrays)))
        if self.name != "export":
            grad = library.func.grad if self.library == "torch" else library.grad
            return self(grad(loss, positions), *arrays)
        tensors = [library.tensor(array, requires_grad=True) for array in arrays]
        found = library.autograd.grad(_torch("export", loss, tensors), tensors)
        return [to_numpy(each) for each in found]


def each_of(*names):
    return pytest.mark.parametrize("transform", [*map(Transform, names)], ids=names)


main_transforms = each_of("torch compile", "torch vmap", "jax jit")
all_transforms = each_of(
    *("torch compile", "torch dynamic compile", "torch export", "torch vmap"),
    *("torch compile of vmap", "jax jit", "jax vmap", "jax scan"),
)
