"""An array library as the array API standard describes it. Adapters override where they differ."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from anypca._backend.arrays import Array, DType, HostArray, is_complex
from anypca._backend.jobs import Job

COMPLEX_SCOPE = (
    "Dense complex64 and complex128 arrays work in anypca.fit, svd, from_covariance, fit_batches "
    "and Accumulator, without missing cells, gradients, sketches, steps or tracing. A model of "
    "them works in its own methods, stats.summary and plot.scree."
)


class Library:
    """One array library on one device."""

    name = "standard"
    differentiates = False  # whether it has `with_derivatives`
    shards = False  # whether one array may be spread over several devices
    keeps_subnormals = True  # whether a model can hold variances below the smallest normal float

    def __init__(self, xp: Any, device: Any) -> None:
        self.xp = xp
        self.device = device
        self.wide = self._widest_float()

    def __str__(self) -> str:
        return f"{self.xp.__name__.removeprefix('array_api_compat.')} on {self.device}"

    def matches(self, other: "Library") -> bool:
        return self is other or (self.xp is other.xp and self.device == other.device)

    def holds(self, x: object) -> bool:
        """A quick test for a plain dense array of this library and device. It may miss some."""
        return False

    # Types

    def _widest_float(self) -> DType:
        floats = self.xp.__array_namespace_info__().dtypes(device=self.device, kind="real floating")
        return floats.get("float64", floats["float32"])

    def float_for(self, dtype: DType) -> DType:
        """The dtype of a model fitted on values of `dtype`."""
        if self.xp.isdtype(dtype, "real floating"):
            return self.xp.float32 if self.xp.finfo(dtype).bits <= 32 else self.wide
        if self.xp.isdtype(dtype, ("integral", "bool")):
            return self.wide
        remedy = COMPLEX_SCOPE if is_complex(dtype) else "Encode text and dates as numbers."
        raise TypeError(f"PCA needs real numbers, but got values of dtype {dtype}. {remedy}")

    def part_of(self, dtype: DType) -> DType:
        """The dtype of each part of complex64 or complex128 values. Any other stays as it is."""
        if not is_complex(dtype):
            return dtype
        is_single = dtype == self.xp.complex64
        if not (is_single or dtype == self.xp.complex128):
            return dtype
        part = self.xp.float32 if is_single else self.xp.float64
        return np.dtype(part) if isinstance(dtype, np.dtype) else part

    def complex_for(self, dtype: DType) -> DType:
        return self.xp.complex64 if dtype == self.xp.float32 else self.xp.complex128

    def eps(self, dtype: DType) -> float:
        return float(self.xp.finfo(dtype).eps)

    def rounding_of(self, dtype: DType) -> float:
        """The ε of a user's values of `dtype`, which is 0 for whole numbers."""
        return self.eps(dtype) if self.xp.isdtype(dtype, "real floating") else 0.0

    def usable_variances(self, *variances: Array) -> tuple[Array, ...]:
        """A model's variances, in a dtype in which the library can compute with them."""
        return variances

    # Making and moving arrays

    def zeros(self, shape: tuple[int, ...], dtype: DType = None) -> Array:
        return self.xp.zeros(shape, dtype=dtype or self.wide, device=self.device)

    def ones(self, shape: tuple[int, ...], dtype: DType = None) -> Array:
        return self.xp.ones(shape, dtype=dtype or self.wide, device=self.device)

    def arange(self, size: int) -> Array:
        return self.xp.arange(size, device=self.device)

    def indices(self, positions: HostArray) -> Array:
        """Whole numbers from the host, on this device."""
        return self._upload(np.array(positions, np.int64))

    def cast(self, x: Array, dtype: DType) -> Array:
        return x if x.dtype == dtype else self.xp.astype(x, dtype)

    def copy(self, x: Array, dtype: DType) -> Array:
        """A compact copy that shares no memory with `x`."""
        return self.xp.astype(x, dtype, copy=True)

    def interleaved(self, x: Array) -> Array:
        """The real and the imaginary part of each value, side by side along the last axis."""
        parts = self.xp.stack([self.xp.real(x), self.xp.imag(x)], axis=-1)
        return self.xp.reshape(parts, (*x.shape[:-1], 2 * x.shape[-1]))

    def paired(self, x: Array) -> Array:
        """Undo `interleaved`."""
        result = self.cast(x[..., 1::2], self.complex_for(x.dtype)) * 1j
        result += x[..., ::2]
        return result

    def strides(self, x: Array) -> tuple[int, ...] | None:
        """In any unit, or None if the library has no views."""
        return getattr(x, "strides", None)

    def move(self, x: Array, dtype: DType = None) -> Array:
        """Bring an array of this library to this device."""
        dtype = self.float_for(x.dtype) if dtype is None else dtype
        if x.device != self.device:
            return self.from_numpy(type(self)(self.xp, x.device).to_numpy(x), dtype)
        return self.cast(x, dtype)

    def from_numpy(self, x: HostArray, dtype: DType = None) -> Array:
        """`x` on this device, as `dtype` or else as the float that a model of it would have."""
        if dtype is None:
            dtype = self.xp.float32 if x.dtype.kind == "f" and x.itemsize <= 4 else self.wide
        return self._upload(np.array(x, dtype=f"float{self.xp.finfo(dtype).bits}", order="C"))

    def _upload(self, fresh: HostArray) -> Array:
        return self.xp.asarray(fresh, device=self.device)

    def to_numpy(self, x: Array) -> Array:
        return np.from_dlpack(x, device="cpu")

    def is_sooner_fitted_on_host(self, size: int) -> bool:
        """Whether to fit a copy of so many values in NumPy, and to move the model back."""
        return False

    def sends_moments(self, shape: tuple[int, ...], dtype: DType) -> bool:
        """Whether a fit on the host should get the moments of such rows, in place of the rows."""
        return False

    # Arrays that are sharded over several devices

    def sliced(self, x: Array, index: Any) -> Array:
        """`x[index]`, also where the library refuses that along a sharded axis."""
        return x[index]

    def gathered(self, x: Array, but_along: int | None = None) -> Array:
        """A copy of `x` that is sharded along one axis at most, or `x` if it needs none.

        It needs one only where the library refuses to reshape or multiply along sharded axes.
        """
        return x

    def sharded_like(self, result: Array, x: Array, but_along: int | None) -> Array:
        """Undo `gathered`, for a `result` that has the shape of `x` except along one axis."""
        return result

    # Modes

    def precision_is_lowered(self) -> bool:
        """Whether the user lets float32 products drop bits of their operands, as TF32 does."""
        return False

    def matmul(self, a: Array, b: Array) -> Array:
        """a·b as accurately as their dtype promises, even if the user has turned on TF32."""
        return a @ b

    def full_precision(self) -> AbstractContextManager[object]:
        """A context in which the library narrows no dtype by itself. Gradients still flow."""
        return nullcontext()

    def making_model(self) -> AbstractContextManager[object]:
        """A context for making arrays that outlive the user's current modes."""
        return self.full_precision()

    def fitting(self) -> AbstractContextManager[object]:
        """The context of a fit: `making_model` and `full_precision`, with no gradients."""
        return self.full_precision()

    def tracks_gradient(self, x: Array) -> bool:
        """Whether only its own library may compute with `x`, as it differentiates or traces."""
        return False

    # Traces and gradients, for a library that `differentiates`

    def is_traced(self, x: Array) -> bool:
        """Whether a compiler or a transform holds `x`, so that its values cannot be read."""
        return False

    def require_values(self, x: Array) -> None:
        """Refuse a traced `x`, and say what can be traced."""

    def constant(self, x: Array, on_purpose: bool = True) -> Array:
        """`x` without its derivative. A library may refuse to drop that, unless `on_purpose`."""
        return x

    def run(self, job: Job, arrays: Sequence[Array], like: Sequence[Array]) -> Sequence[Array]:
        """`jobs.run_or_nan`, as one operation of a trace. It has no derivative."""
        raise NotImplementedError

    def with_derivatives(
        self, backward: Job, values: Sequence[Array], inputs: Sequence[Array]
    ) -> Sequence[Array]:
        """Copies of `values` that count as functions of `inputs`, with first derivatives.

        `backward` takes the values, their gradients with None for 0, and the inputs. Its setting
        `wanted` has the positions of the inputs whose gradients it has to give.
        """
        raise NotImplementedError


def matmul_despite_tf32(a: Array, b: Array, round_to_tf32: Callable[[Array], Array]) -> Array:
    """a·b to float32's accuracy, from three products that read only 11 bits of each operand.

    Each operand is its first 11 bits plus a rest. The product of the two rests is below float32's
    rounding (Ootomo and Yokota, 2022).
    """
    a_high, b_high = round_to_tf32(a), round_to_tf32(b)
    product = a_high @ b_high
    # Each high part turns into its negated rest in place, as it may be as large as the data.
    a_high -= a
    corrections = a_high @ b_high
    b_high -= b
    corrections += a @ b_high
    product -= corrections
    return product


def tf32_bits(bits: Array) -> Array:
    """Round the int32 view of float32 values to TF32, which drops their last 13 bits."""
    bits = bits + 2**12
    bits &= -(2**13)
    return bits
