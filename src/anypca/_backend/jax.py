"""JAX. A model of rows that are spread over several devices has a copy on each of them."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.sharding import NamedSharding, PartitionSpec

from anypca._backend import jobs
from anypca._backend.arrays import Array, DType, is_complex
from anypca._backend.eager import NOT_TRACEABLE
from anypca._backend.library import Library

# Platforms whose arrays NumPy can read in place.
HOST_PLATFORMS = {"cpu"}
# On any other, JAX compiles dozens of operations for each new shape, which takes about a second.
# The host fits so many values in a few hundredths of that.
_FEW_VALUES = 2**22
FLOAT64_ACCELERATORS = {"gpu"}  # a TPU only emulates it
_WHICH_IS_MEANT = (
    "The gradient would flow through a fit. Pass differentiable=True to let it, or fit "
    "jax.lax.stop_gradient(x) to treat the result as a constant."
)


class JaxLibrary(Library):
    name = "jax"
    differentiates = shards = True
    keeps_subnormals = False

    def __init__(self, xp: Any, device: Any) -> None:
        # A sharded array's `device` says how to cut its own shape, which other arrays do not have.
        if isinstance(device, NamedSharding):
            device = NamedSharding(device.mesh, PartitionSpec())
        super().__init__(xp, device)

    def _widest_float(self) -> DType:
        return jax.dtypes.canonicalize_dtype(np.float64).type

    def move(self, x: Array, dtype: DType = None) -> Array:
        return jax.device_put(self.cast(x, dtype or self.float_for(x.dtype)), self.device)

    def to_numpy(self, x: Array) -> Array:
        return np.asarray(x)

    def is_sooner_fitted_on_host(self, size: int) -> bool:
        is_on_one = isinstance(self.device, jax.Device)
        return is_on_one and self.device.platform not in HOST_PLATFORMS and size <= _FEW_VALUES

    def sends_moments(self, shape: tuple[int, ...], dtype: DType) -> bool:
        """If those are the smaller. float64 rows may have to be read again, to refine the fit."""
        is_single = not is_complex(dtype) and self.float_for(dtype) == self.xp.float32
        is_tall = 0 not in shape and shape[-2] > 2 * shape[-1]
        return is_single and is_tall and jax.default_backend() in FLOAT64_ACCELERATORS

    def tracks_gradient(self, x: Array) -> bool:
        return isinstance(x, jax.core.Tracer)

    is_traced = tracks_gradient

    def require_values(self, x: Array) -> None:
        if self.is_traced(x):
            raise TypeError(NOT_TRACEABLE)

    def constant(self, x: Array, on_purpose: bool = True) -> Array:
        x = self.xp.asarray(x)  # the value behind a tracer may be NumPy's
        return jax.lax.stop_gradient(x) if on_purpose else _without_derivative(_WHICH_IS_MEANT, x)

    def run(self, job: jobs.Job, arrays: Sequence[Array], like: Sequence[Array]) -> Sequence[Array]:
        return _run(job, arrays, like)

    def with_derivatives(
        self, backward: jobs.Job, values: Sequence[Array], inputs: Sequence[Array]
    ) -> Sequence[Array]:
        return _with_derivatives(backward, list(values), list(inputs))

    def matches(self, other: Library) -> bool:
        is_traced = self.device is None or other.device is None
        return super().matches(other) or (other.xp is self.xp and is_traced)

    def sliced(self, x: Array, index: Any) -> Array:
        if any(_explicit_cuts(x)):
            return x.at[index].get(out_sharding=_sharding(x, []))
        return x[index]

    def gathered(self, x: Array, but_along: int | None = None) -> Array:
        cuts = _explicit_cuts(x)
        kept = [cut if axis == but_along else None for axis, cut in enumerate(cuts)]
        return x if kept == cuts else _cut(x, kept)

    def sharded_like(self, result: Array, x: Array, but_along: int | None) -> Array:
        cuts = _explicit_cuts(x)
        return _cut(result, [None if axis == but_along else cut for axis, cut in enumerate(cuts)])

    @contextmanager
    def full_precision(self) -> Iterator[None]:
        # Under `jax.jit`, arithmetic on known arrays would otherwise give tracers.
        with (
            self._on_its_mesh(),
            jax.default_matmul_precision("highest"),
            jax.ensure_compile_time_eval(),
        ):
            yield

    def _on_its_mesh(self) -> AbstractContextManager[object]:
        """On explicit axes, JAX cannot place some results, such as empty ones, without the mesh."""
        mesh = getattr(self.device, "mesh", None)
        if mesh is None or not mesh.explicit_axes:
            return nullcontext()
        try:
            return jax.set_mesh(mesh)
        except ValueError:  # a function is being traced, and only its caller can set a mesh
            return nullcontext()


def _run(job: jobs.Job, arrays: Sequence[Array], like: Sequence[Array]) -> Sequence[Array]:
    results, ndim = [jax.ShapeDtypeStruct(a.shape, a.dtype) for a in like], arrays[0].ndim

    def on_host(*given: Array) -> list[Array]:
        mapped = given[0].shape[: given[0].ndim - ndim]  # the axes that `vmap` has put in front
        templates = [np.broadcast_to(np.zeros((), a.dtype), mapped + a.shape) for a in results]
        return jobs.run_or_nan(np, job, jax.tree.map(np.asarray, given), templates)

    arrays = jax.tree.map(partial(_without_derivative, jobs.ONCE_ONLY), arrays)
    return jax.pure_callback(on_host, results, *arrays, vmap_method="broadcast_all")


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _without_derivative(refusal: str, x: Array) -> Array:
    return x


@partial(_without_derivative.defjvp, symbolic_zeros=True)
def _refuse_derivative(refusal: str, primals: Any, tangents: Any) -> Any:
    if not isinstance(tangents[0], SymbolicZero):
        raise TypeError(refusal)
    return primals[0], tangents[0]


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _with_derivatives(backward: jobs.Job, values: list[Array], inputs: list[Array]) -> list[Array]:
    return values


def _save(backward: jobs.Job, values: list[Any], inputs: list[Any]) -> Any:
    arrays = [each.value for each in values]
    # As keys, the positions stay Python's integers, where JAX would trace the items of a list.
    wanted = {i: None for i, each in enumerate(inputs) if each.perturbed}
    return arrays, (arrays, [each.value for each in inputs], wanted)


def _pull_back(backward: jobs.Job, saved: Any, gradients: list[Array]) -> Any:
    values, inputs, wanted = saved
    given = [None if isinstance(each, SymbolicZero) else each for each in gradients]
    return [None] * len(values), jobs.pull_back(_run, backward, values, given, inputs, list(wanted))


_with_derivatives.defvjp(_save, _pull_back, symbolic_zeros=True)


def _explicit_cuts(x: Array) -> list[Any]:
    """For each axis of `x`, the explicit axes of the mesh that it is sharded over, or None."""
    return list(jax.typeof(x).sharding.spec)


def _cut(x: Array, cuts: list[Any]) -> Array:
    return jax.sharding.reshard(x, _sharding(x, cuts))


def _sharding(x: Array, cuts: list[Any]) -> NamedSharding:
    """On the mesh of `x`."""
    mesh = (jax.typeof(x) if isinstance(x, jax.core.Tracer) else x).sharding.mesh
    return NamedSharding(mesh, PartitionSpec(*cuts))
