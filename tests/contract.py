"""The accuracy contract, checked against a float64 SVD, and data with prescribed spectra."""

import numpy as np


def to_numpy(x):
    if hasattr(x, "detach"):
        x = x.detach().cpu()
        return (x.float() if "bfloat16" in str(x.dtype) else x).numpy()
    if type(x).__module__.startswith("cupy"):
        return x.get()
    if type(x).__module__.startswith(("array_api_strict", "dpnp")):
        return np.from_dlpack(x, device="cpu")
    return np.asarray(x)


def widened(x, dtype=np.float64):
    """At least as `dtype`. Complex values stay complex."""
    return x.astype(np.result_type(x, dtype))


def spectrum(kind, size):
    """Standard deviations."""
    i = np.arange(size)
    return {
        "flat": np.ones(size),
        "harmonic": (1.0 + i) ** -0.5,
        "steep": (1.0 + i) ** -2.0,
        "graded": np.logspace(0, -20, size),
        "repeated": 2.0 ** -(i // max(size // 3, 1)),
        "deficient": np.where(i < max(size // 4, 1), 1 / (1.0 + i), 0),
        "spike": np.where(i < 2, 1e4, 1 - 0.5 * i / size),
    }[kind]


SPECTRA = ["flat", "harmonic", "steep", "graded", "repeated", "deficient", "spike"]


def with_spectrum(n, d, kind, seed=0, rotate=True, is_complex=False):
    """Centred float64 rows whose principal standard deviations are exactly `spectrum(kind)`."""
    rng = np.random.default_rng(seed)
    size = min(n - 1, d)

    def normal(shape):
        real = rng.standard_normal(shape)
        return real + 1j * rng.standard_normal(shape) if is_complex else real

    left = normal((n, size))
    left = np.linalg.qr(left - left.mean(axis=0))[0] * np.sqrt(n - 1)
    right = np.linalg.qr(normal((d, size)))[0].T if rotate else np.eye(size, d)
    return left * spectrum(kind, size) @ right


def prepared(x, *, center=True, standardize=False, weights=None, correction=1):
    """The matrix A with AᵀA the covariance that a fit with these options has to decompose."""
    x = widened(to_numpy(x), np.longdouble)
    w = np.ones(len(x)) if weights is None else to_numpy(weights)
    x, w = x[w > 0], w[w > 0].astype(np.longdouble)[:, None]
    if np.any(w % 1):  # relative weights add up to their effective number
        w *= w.sum() / (w * w).sum()
    centred = x - x[0]
    centred -= (w * centred).sum(axis=0) / w.sum()
    divisor = w.sum() - correction
    deviation = np.sqrt((w * abs(centred) ** 2).sum(axis=0) / divisor)
    a = x - center if np.ndim(center) else centred if center else x
    a = a * np.sqrt(w / divisor)
    if np.ndim(standardize):
        a = a / standardize
    elif standardize:
        a = a / np.where(deviation > 0, deviation, 1)
    return a.astype(complex if np.iscomplexobj(a) else float)


def excess_with_copies(model, distinct, counts):
    """`excess` for data that repeat each of the `distinct` columns so many times.

    Equal terms round the same way. So would a plain reference, which therefore merges them.
    """
    a, counts = prepared(distinct), np.broadcast_to(counts, distinct.shape[1])

    def times_covariance(vectors):
        sums = np.add.reduceat(np.longdouble(vectors), np.cumsum(counts) - counts, axis=1)
        return np.repeat(np.float64(sums @ a.T @ a), counts, axis=1)

    exact = np.linalg.svd(a * counts**0.5, compute_uv=False)
    answer = to_numpy(model.explained_variance), to_numpy(model.components)
    return excess_over(exact, times_covariance, *answer)


def excess(model, x, tol=None, matrix_eps=0.0, **options):
    """The three errors of the contract, each as a multiple of its bound."""
    a = prepared(x, **options)
    unit = np.abs(a).max() or 1.0
    a /= unit
    variances = to_numpy(model.explained_variance).astype(float) / unit / unit
    answer = lambda v: (v @ a.conj().T) @ a, variances, to_numpy(model.components), tol, matrix_eps
    errors = excess_over(np.linalg.svd(a, compute_uv=False), *answer)
    if errors["deviation"] > 1:
        # On equal columns LAPACK's long sums are off by 50 ε themselves. Rotating the long side
        # onto the singular vectors keeps the singular values, and leaves only short sums.
        wide = a if len(a) <= a.shape[1] else a.T
        short = wide @ np.linalg.svd(wide, full_matrices=False)[2].conj().T
        errors = excess_over(np.linalg.svd(short, compute_uv=False), *answer)
    return errors


def excess_over(exact, times_covariance, variances, vectors, tol=None, matrix_eps=0.0):
    """Likewise, given the exact standard deviations and products with the exact covariance."""
    eps, deviation, residual, orthogonality = (
        (1.2e-7, 5e-5, 1e-3, 2e-5)
        if vectors.real.dtype == np.float32
        else (2.2e-16, 1e-9, 1e-6, 1e-12)
    )
    if tol is not None:
        deviation, residual = (tol if tol > residual else deviation), tol
    variances, vectors = np.maximum(variances.astype(float), 0), widened(vectors)
    s = np.append(exact, np.zeros(len(variances)))[: len(variances)]
    top = s[0] or 1e-100
    miss = np.maximum(np.abs(variances - s**2) - 100 * matrix_eps * top**2, 0)
    miss /= np.maximum(np.sqrt(variances) + s, 1e-300)
    residuals = np.linalg.norm(times_covariance(vectors) - variances[:, None] * vectors, axis=1)
    return {
        "deviation": np.max(miss / (deviation * s + 20 * eps * top)),
        "residual": np.max(residuals / (residual * s**2 + 20 * eps * top**2)),
        "orthogonality": np.abs(vectors @ vectors.conj().T - np.eye(len(s))).max() / orthogonality,
    }


def assert_contract(model, x, **options):
    errors = excess(model, x, **options)
    assert all(error <= 1 for error in errors.values()), (errors, model.diagnostics)


def svd_excess(result, x, exact=None):
    """The errors of one matrix's `(u, s, vh)`, each as a multiple of its bound."""
    a, (u, s, vh) = widened(to_numpy(x)), map(to_numpy, result)
    exact = np.linalg.svd(a, compute_uv=False) if exact is None else exact
    unit = exact[0] or 1.0
    a, exact, s = a / unit, exact / unit, s.astype(float) / unit
    errors = excess_over(exact, lambda v: (v @ a.conj().T) @ a, s**2, vh)
    eps, residual, orthogonality = (
        (1.2e-7, 1e-3, 2e-5) if vh.real.dtype == np.float32 else (2.2e-16, 1e-6, 1e-12)
    )
    u, v, exact = widened(u), widened(vh).conj().T, exact[: len(s)]
    misses = np.linalg.norm(a @ v - u * s, axis=0), np.linalg.norm(a.conj().T @ u - v * s, axis=0)
    rounding = 40 * eps
    return errors | {
        "orthogonality of U": np.abs(u.conj().T @ u - np.eye(len(s))).max() / orthogonality,
        "smaller miss": np.max(np.minimum(*misses) / (residual * exact + rounding)),
        "larger miss": np.max(np.maximum(*misses) * exact / (residual * exact**2 + rounding)),
    }
