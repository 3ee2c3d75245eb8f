"""Decompositions. CuPy asks cuSOLVER whether one succeeded only under `cupyx.errstate`."""

import functools
from contextvars import ContextVar

import numpy as np
from cupy._arithmetic import flushed
from cupy._functions import like_numpy
from numpy.linalg import LinAlgError

__all__ = [
    *("LinAlgError", "cholesky", "eigh", "eigvalsh", "inv", "lstsq", "norm", "pinv", "qr"),
    *("slogdet", "solve", "svd"),
]

on_failure = ContextVar("on_failure", default="ignore")


def _like_cusolver(function, signature):
    @functools.wraps(function)
    def decompose(a, *args, **kwargs):
        try:
            return function(a, *args, **kwargs)
        except LinAlgError:
            if on_failure.get() == "raise":
                raise
            # What a solver leaves behind has the right shape, and need not hold a NaN.
            identity = np.broadcast_to(np.eye(*a.shape[-2:], dtype=a.dtype), a.shape)
            return function(identity, *args, **kwargs)

    return like_numpy(decompose, signature)


cholesky = _like_cusolver(np.linalg.cholesky, lambda a: ...)
eigh = _like_cusolver(np.linalg.eigh, lambda a, UPLO="L": ...)
eigvalsh = _like_cusolver(np.linalg.eigvalsh, lambda a, UPLO="L": ...)
inv = _like_cusolver(np.linalg.inv, lambda a: ...)
lstsq = _like_cusolver(np.linalg.lstsq, lambda a, b, rcond=None: ...)
pinv = _like_cusolver(np.linalg.pinv, lambda a, rcond=1e-15: ...)
qr = _like_cusolver(np.linalg.qr, lambda a, mode="reduced": ...)
slogdet = _like_cusolver(np.linalg.slogdet, lambda a: ...)
solve = _like_cusolver(np.linalg.solve, lambda a, b: ...)
svd = _like_cusolver(np.linalg.svd, lambda a, full_matrices=True, compute_uv=True: ...)


def _norm(x, ord=None, axis=None, keepdims=False):
    """In CuPy's own arithmetic, where small squares are flushed."""
    if ord not in (None, 2, "fro") or (ord == 2 and x.ndim > 1 and not isinstance(axis, int)):
        return np.linalg.norm(x, ord, axis, keepdims)
    return np.sqrt(flushed(abs(x) ** 2).sum(axis, keepdims=keepdims))


norm = like_numpy(_norm, lambda x, ord=None, axis=None, keepdims=False: ..., computes=True)
