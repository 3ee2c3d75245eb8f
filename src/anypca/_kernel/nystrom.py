"""Nyström's approximation (Williams and Seeger, 2001): the best components in the landmarks' span.

The eigenpairs (λ, v) of the landmarks' own centred kernel matrix give an orthonormal basis of the
plane through their images. A row's coordinates there are its kernel values against the landmarks,
times v/√λ. The result is the PCA of those coordinates.
"""

import numbers
from typing import Any

import numpy as np

from anypca._backend import HostArray, Rows
from anypca._kernel import feature_pca
from anypca._kernel.checks import open_landmarks
from anypca._kernel.kernel import Kernel
from anypca._kernel.matrix import double_centre
from anypca._kernel.solution import Solution, count_leading
from anypca._kernel.standardised import StandardisedRows
from anypca._kernel.survey import survey
from anypca._kernel.unit import Unit, usable_range
from anypca._linalg.transfer import to_host
from anypca._models.mapping import in_strips
from anypca._models.standardisation import Standardisation
from anypca._rows.copies import all_rows, sample_rows
from anypca._rows.local import LocalRows
from anypca._solve.pairs import Request

# Dividing by √λ magnifies rounding, so directions of small λ are left out. That of the covariance
# grows by λ₁/λ: a floor of ε to this power leaves it 3/8 of its digits, six in float64.
_FLOOR_POWER = 5 / 8
# That of the model's stored coefficients grows by √(λ₁/λ), and may reach this share of a score.
_COEFFICIENT_ERROR = 1e-3

# The features are computed in the rows' own dtype only if two estimates of their rounding stay
# below these shares of the last wanted eigenvalue. The first is a worst case, about a hundred times
# the usual error, so both stand for the contract's 1e-4.
_COVARIANCE_ERROR, _ENTRY_ERROR = 1e-2, 1e-4
_COVARIANCE_ROUNDING = 4  # in ε: the usual error of an entry of a Gram matrix


def solve(source: LocalRows, kernel: Kernel, wanted: Any, request: Request) -> Solution:
    """`wanted` is a number of landmarks to draw from the rows, or the landmarks themselves."""
    engine, xp = source.engine, source.engine.xp
    landmarks = _landmarks(source, wanted, request.seed)
    found, m = survey(source, kernel, landmarks), landmarks.shape[0]
    precise = found.similarity(engine.wide if kernel.is_built_in else source.dtype)
    among = engine.cast(in_strips(engine, precise, landmarks, m), engine.wide)
    unit = Unit.of(engine, among, engine.wide)
    among = unit.divide(among)
    norm = xp.linalg.vector_norm(among)
    values, vectors = engine.decompose.eigh(double_centre(engine, among))
    spectrum, norm, size = to_host(engine, values[:, 0], norm, unit.size)
    divisor = unit.checked(size)

    floor = max(
        engine.eps(engine.wide) ** _FLOOR_POWER, (request.contract.eps / _COEFFICIENT_ERROR) ** 2
    )
    rank = count_leading(spectrum > max(floor * spectrum[0], precise.rounding * norm))
    basis = vectors[:rank, :] / (values[:rank, :] * divisor) ** 0.5
    basis -= xp.mean(basis, axis=1, keepdims=True)  # or a kernel far from 0 would leak into it

    dtype = source.dtype
    if kernel.is_built_in and not _dtype_suffices(
        source, spectrum[:rank], float(norm), m, divisor, request.count
    ):
        dtype = engine.wide
    solution = feature_pca.solve(source, found, found.similarity(dtype), basis, request, "nystrom")
    # The landmarks show the variance that lies outside their span too.
    trace = float(spectrum.sum()) * divisor * (source.n_rows - 1) / (m - 1)
    return solution._replace(trace=max(solution.trace, trace))


def _landmarks(source: LocalRows, wanted: Any, seed: int) -> Rows:
    engine = source.engine
    given = None if isinstance(wanted, numbers.Integral) else open_landmarks(source, wanted)
    m = min(wanted, source.n_rows) if given is None else given.n_rows
    if m > engine.decompose.widest_eigh:
        raise ValueError(
            f"This device decomposes the kernel of at most {engine.decompose.widest_eigh:,} "
            f"landmarks, but got {m:,}. Ask for fewer."
        )
    feature_pca.require_room(source, m, m, "landmarks")
    if given is None:
        return sample_rows(source, m, np.random.default_rng(seed))
    if isinstance(source, StandardisedRows):
        z_scores = Standardisation(source.mean, source.scale)
        return z_scores.of_rows(engine, engine.convert(all_rows(given)), source.dtype)
    return engine.convert(all_rows(given), source.dtype)


def _dtype_suffices(
    source: LocalRows, spectrum: HostArray, norm: float, m: int, divisor: float, k: int
) -> bool:
    """`spectrum` and `norm` are those of the `m` landmarks' kernel matrix over `divisor`."""
    least, most = usable_range(source.engine, source.dtype)
    if len(spectrum) == 0 or not least**0.5 < divisor < most**0.5:  # features get squared
        return False
    eps, last = source.engine.eps(source.dtype), spectrum[:k][-1]
    in_covariance = _COVARIANCE_ROUNDING * eps * (spectrum @ spectrum) / (m**0.5 * spectrum[-1])
    return bool(in_covariance < _COVARIANCE_ERROR * last and eps * norm < _ENTRY_ERROR * last)
