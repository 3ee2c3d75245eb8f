"""The array, which keeps a NumPy array out of NumPy's reach."""

import sys

import numpy as np
from cupy._arithmetic import flushed, matmul
from cupy.cuda import Device

_CPU, _CUDA = (1, 0), (2, 0)  # as DLPack numbers them
_PLAIN_ATTRIBUTES = {
    *("dtype", "flags", "itemsize", "nbytes", "ndim", "shape", "size", "strides"),
    *("item", "tobytes", "tolist"),
}
_VIEWS = {"T", "mT", "real", "imag"}
_MOVING_METHODS = {
    *("copy", "diagonal", "fill", "flatten", "ravel", "repeat", "reshape", "squeeze", "swapaxes"),
    *("take", "transpose", "view"),
}
_COMPUTING_METHODS = {
    *("all", "any", "argmax", "argmin", "argsort", "clip", "conj", "cumsum", "max", "mean", "min"),
    *("nonzero", "prod", "round", "std", "sum", "trace", "var"),
}


def unwrap(x, allow_host=False):
    if isinstance(x, ndarray):
        return x._values
    if isinstance(x, np.ndarray) and not allow_host:
        raise TypeError(f"Unsupported type {type(x)}")
    if type(x) in (list, tuple):
        return type(x)(unwrap(item, allow_host) for item in x)
    if isinstance(x, slice):
        ends = (x.start, x.stop, x.step)
        return slice(*(int(end) if isinstance(end, ndarray) else end for end in ends))
    return x


def wrap(x):
    if isinstance(x, np.ndarray | np.generic):
        if x.dtype.kind in "OUSMm" or x.dtype.char in "gG":
            raise ValueError(f"Unsupported dtype {x.dtype}")
        array = object.__new__(ndarray)
        array._values = np.asarray(x)
        return array
    return tuple(map(wrap, x)) if isinstance(x, tuple | list) else x


def run(function, args, kwargs, *, computes, allow_host=False):
    """Call a NumPy function on our arrays. One that `computes` would be a kernel of CuPy's own."""
    out, args = kwargs.get("out"), unwrap(tuple(args), allow_host)
    kwargs = {name: unwrap(value, allow_host) for name, value in kwargs.items()}
    with np.errstate(all="ignore"):
        result = function(*(map(flushed, args) if computes else args), **kwargs)
        if computes:
            result = flushed(result)
    if out is None:
        return wrap(result)
    out._values[...] = result
    return out


def run_ufunc(ufunc, args, kwargs):
    if any(isinstance(arg, list | tuple) for arg in args):
        raise TypeError("Unsupported type: a list or tuple is no operand")
    if ufunc is np.matmul:
        return run(matmul, args, kwargs, computes=False)
    return run(ufunc, args, kwargs, computes=True)


class ndarray:
    __module__ = "cupy"
    __array_priority__ = 100
    __hash__ = None
    device = Device(0)

    def __getattr__(self, name):
        if name in _PLAIN_ATTRIBUTES:
            return getattr(self._values, name)
        if name in _VIEWS:
            return wrap(getattr(self._values, name))
        if name in _MOVING_METHODS or name in _COMPUTING_METHODS:
            method, computes = getattr(np.ndarray, name), name in _COMPUTING_METHODS
            return lambda *args, **kwargs: run(method, (self, *args), kwargs, computes=computes)
        raise AttributeError(f"'ndarray' object has no attribute '{name}'")

    def get(self, stream=None, order="C", blocking=True):
        return np.array(self._values, order=order)

    def astype(self, dtype, order="K", copy=True):
        if self.dtype == dtype:
            return self.copy(order) if copy else self
        return run(np.ndarray.astype, (self, dtype, order), {}, computes=True)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        if "out" in kwargs:
            (kwargs["out"],) = kwargs["out"]
        return run_ufunc(ufunc, args, kwargs) if method == "__call__" else NotImplemented

    def __array_function__(self, function, types, args, kwargs):
        module = sys.modules["cupy.linalg" if "linalg" in function.__module__ else "cupy"]
        if set(types) != {ndarray} or not hasattr(module, function.__name__):
            return NotImplemented
        return getattr(module, function.__name__)(*args, **kwargs)

    def __dlpack_device__(self):
        return _CUDA

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if dl_device != _CPU:
            raise BufferError("The imitation exports only copies for the CPU.")
        return self.get().__dlpack__(max_version=max_version)

    def __getitem__(self, index):
        return wrap(self._values[unwrap(index, allow_host=True)])

    def __setitem__(self, index, value):
        if not isinstance(value, ndarray) and np.ndim(value):
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        with np.errstate(all="ignore"):
            self._values[unwrap(index, allow_host=True)] = unwrap(value, allow_host=True)

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return map(wrap, self._values)

    def __bool__(self):
        return bool(self._values)

    def __float__(self):
        return float(self._scalar())

    def __int__(self):
        return int(self._scalar())

    def _scalar(self):
        if self.ndim:
            raise TypeError("only 0-dimensional arrays can be converted to Python scalars")
        return self._values

    def __format__(self, specification):
        return format(self._values, specification)

    def __repr__(self):
        return repr(self._values)

    def __reduce__(self):
        return wrap, (self.get(order="A"),)


def _binary(ufunc, form):
    """`form` is "" for `a + b`, "r" for `b + a` and "i" for `a += b`."""

    def operator(self, other):
        if getattr(other, "__array_priority__", 0) > ndarray.__array_priority__:
            return NotImplemented  # a sparse matrix
        operands = (other, self) if form == "r" else (self, other)
        return run_ufunc(ufunc, operands, {"out": self} if form == "i" else {})

    return operator


def _unary(ufunc):
    return lambda self: run_ufunc(ufunc, (self,), {})


_ARITHMETIC = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide},
    **{"floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power, "matmul": np.matmul},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
    **{"lshift": np.left_shift, "rshift": np.right_shift},
}
_COMPARISONS = {
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"eq": np.equal, "ne": np.not_equal},
}
_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}

for _name, _ufunc in _ARITHMETIC.items():
    for _form in ("", "r", "i"):
        setattr(ndarray, f"__{_form}{_name}__", _binary(_ufunc, _form))
for _name, _ufunc in _COMPARISONS.items():
    setattr(ndarray, f"__{_name}__", _binary(_ufunc, ""))
for _name, _ufunc in _UNARY.items():
    setattr(ndarray, f"__{_name}__", _unary(_ufunc))
