"""The functions that are NumPy's at heart. Each lambda is the signature of the names before it."""

import numpy as np
from cupy._array import ndarray, run, run_ufunc

_UFUNCS = """
    abs absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and bitwise_or
    bitwise_xor ceil conj copysign cos cosh divide equal exp exp2 expm1 floor floor_divide fmax fmin
    frexp greater greater_equal hypot invert isfinite isinf isnan ldexp left_shift less less_equal
    log log10 log1p log2 logaddexp logical_and logical_not logical_or logical_xor matmul maximum
    minimum multiply negative nextafter not_equal positive power reciprocal remainder right_shift
    rint sign signbit sin sinh sqrt square subtract tan tanh trunc
"""

# Their first argument need not be an array of ours.
_CREATING = {
    "empty ones zeros": lambda shape, dtype=float, order="C": ...,
    "eye": lambda N, M=None, k=0, dtype=float, order="C": ...,
    "full": lambda shape, fill_value, dtype=None, order="C": ...,
    "linspace": lambda start, stop, num=50, endpoint=True, *, dtype=None: ...,
    "concatenate stack": lambda tup, /, axis=0, out=None, *, dtype=None: ...,
    "einsum": lambda *operands: ...,
}
_MOVING = {
    "broadcast_arrays": lambda *args: ...,
    "broadcast_to": lambda array, shape: ...,
    "diag": lambda v, k=0: ...,
    "diagonal": lambda a, offset=0, axis1=0, axis2=1: ...,
    "empty_like ones_like zeros_like": lambda a, /, dtype=None, order="K": ...,
    "expand_dims": lambda a, axis: ...,
    "flip squeeze": lambda a, /, axis=None: ...,
    "full_like": lambda a, fill_value, dtype=None, order="K": ...,
    "ascontiguousarray asfortranarray": lambda a, dtype=None: ...,
    "imag matrix_transpose ravel real": lambda a, /: ...,
    "meshgrid": lambda *xi, indexing="xy": ...,
    "moveaxis": lambda a, source, destination: ...,
    "repeat": lambda a, repeats, axis=None: ...,
    "reshape": lambda a, shape, /, order="C": ...,
    "roll": lambda a, shift, axis=None: ...,
    "swapaxes": lambda a, axis1, axis2: ...,
    "take": lambda a, indices, axis=None, out=None: ...,
    "take_along_axis": lambda a, indices, axis: ...,
    "tensordot": lambda a, b, axes=2: ...,
    "tile": lambda A, reps: ...,
    "transpose": lambda a, axes=None: ...,
    "tril triu": lambda m, k=0: ...,
}
_COMPUTING = {
    "all any max min": lambda a, axis=None, out=None, keepdims=False: ...,
    "allclose isclose": lambda a, b, rtol=1e-5, atol=1e-8, equal_nan=False: ...,
    "argmax argmin": lambda a, axis=None, *, keepdims=False: ...,
    "argsort sort": lambda a, axis=-1, kind=None: ...,
    "bincount": lambda x, weights=None, minlength=None: ...,
    "clip": lambda a, a_min, a_max, out=None: ...,
    "cumprod cumsum": lambda a, axis=None, dtype=None, out=None: ...,
    "diff": lambda a, n=1, axis=-1, prepend=None, append=None: ...,
    "flatnonzero nonzero": lambda a: ...,
    "isin": lambda element, test_elements, *, invert=False: ...,
    "mean prod sum": lambda a, axis=None, dtype=None, out=None, keepdims=False: ...,
    "nan_to_num": lambda x, *, nan=0.0, posinf=None, neginf=None: ...,
    "outer": lambda a, b, out=None: ...,
    "round": lambda a, decimals=0, out=None: ...,
    "searchsorted": lambda a, v, side="left", sorter=None: ...,
    "std var": lambda a, axis=None, dtype=None, out=None, ddof=0, keepdims=False: ...,
    "trace": lambda a, offset=0, axis1=0, axis2=1, dtype=None, out=None: ...,
    "unique": lambda ar, *, return_inverse=False, return_counts=False, equal_nan=True: ...,
    "where": lambda condition, x=None, y=None, /: ...,
}


def like_numpy(function, signature, *, computes=False, needs_array=True):
    def imitation(*args, **kwargs):
        signature(*args, **kwargs)
        if needs_array and not isinstance(args[0], ndarray):
            raise TypeError(f"cupy.{function.__name__} needs a CuPy array, not {type(args[0])}")
        return run(function, args, kwargs, computes=computes)

    imitation.__name__ = function.__name__
    return imitation


def _like_ufunc(ufunc):
    def imitation(*args, **kwargs):
        if unknown := set(kwargs) - {"out", "dtype", "casting"}:
            raise TypeError(f"Wrong arguments {unknown}")
        return run_ufunc(ufunc, args, kwargs)

    return imitation


def _like_table(table, **options):
    return {
        name: like_numpy(getattr(np, name), signature, **options)
        for names, signature in table.items()
        for name in names.split()
    }


FUNCTIONS = {
    **{name: _like_ufunc(getattr(np, name)) for name in _UFUNCS.split()},
    **_like_table(_CREATING, needs_array=False),
    **_like_table(_MOVING),
    **_like_table(_COMPUTING, computes=True),
}
