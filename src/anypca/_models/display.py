"""Tables of numbers as text and as HTML, and how a model is shown."""

import html
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from anypca._backend import HostArray, library_of

Cells: TypeAlias = list[list[str]]  # a header and the rows, each led by its label

_MOST_ROWS, _MOST_COLUMNS = 40, 10  # longer tables show their two ends
_MOST_LISTED = 20  # labels in a sentence
MOST_NAMED = 10  # outlying rows or features, in a message
_LEAST_FIXED, _MOST_FIXED = 1e-3, 1e5  # values outside get exponents
_SMALL = 0.1  # if all values are below this and one needs an exponent, all get one
_MOST_WHOLE = 1e12  # whole numbers below this are counts, and shown in full
_DIGITS = 4  # decimals for values below 10. Larger ones get fewer
_NO_MATH = "tex2jax_ignore mathjax_ignore"  # or a notebook reads text between two $ as a formula


def cells_of(
    values: HostArray, rows: Sequence[Any], columns: Sequence[Any], fixed: bool = False
) -> Cells:
    shown, across = _ends(len(rows), _MOST_ROWS), _ends(len(columns), _MOST_COLUMNS)
    table = [["", *(str(rows[i]) for i in shown)]]
    table += [[str(columns[j]), *_format(values[shown, j].astype(float), fixed)] for j in across]
    if len(across) < len(columns):
        table.insert(1 + _MOST_COLUMNS // 2, ["…"] * len(table[0]))
    cells = [list(row) for row in zip(*table, strict=True)]
    if len(shown) < len(rows):
        cells.insert(1 + _MOST_ROWS // 2, ["…"] * len(table))
    return cells


def text_lines(cells: Cells) -> list[str]:
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in cells]


def html_table(cells: Cells) -> str:
    header, *rows = ([html.escape(cell) for cell in row] for row in cells)
    head = "".join(f"<th>{cell}</th>" for cell in header)
    body = "".join(
        f"<tr><th>{label}</th>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>"
        for label, *row in rows
    )
    return (
        f'<table class="dataframe {_NO_MATH}">'
        f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    )


def html_paragraph(text: str) -> str:
    return f'<p class="{_NO_MATH}">{html.escape(text)}</p>'


def listed(labels: Sequence[Any], most: int = _MOST_LISTED) -> str:
    more = f" and {len(labels) - most:,} more" if len(labels) > most else ""
    return ", ".join(str(labels[i]) for i in range(min(most, len(labels)))) + more


def pca_text(model: Any, has_estimated: bool) -> str:
    """The one line that describes a `PCAModel`, whose fit may have estimated missing cells."""
    batch, library = model.batch_shape, library_of(model.components)
    shares = library.to_numpy(model.explained_variance_ratio)
    kept = shares.sum(axis=-1)
    parts = [f"{model.n_components} components of {model.n_features} features"]
    if batch:
        parts[0] = f"{' × '.join(map(str, batch))} PCAs with {parts[0]}"
        parts.append(f"{kept.min():.1%} to {kept.max():.1%} of the variance")
    else:
        if model.n_samples is not None:
            parts.append(f"{model.n_samples:,.10g} samples")
        if dropped := model.diagnostics.dropped_rows:
            parts.append(f"{dropped:,} incomplete row{'s' * (dropped > 1)} dropped")
        first = ", ".join(f"{share:.1%}" for share in shares[:3])
        parts.append(f"{kept:.1%} of the variance ({first}{', …' if len(shares) > 3 else ''})")
        if model.rank < model.n_components:
            parts.append(f"rank {model.rank}")
    whitening = "ZCA-whitened" if model.whiten == "zca" else "whitened"
    if model.whiten_power != 0.5 or model.whiten_eps:
        whitening += f" with power {model.whiten_power:g} and eps {model.whiten_eps:g}"
    traits = {
        "uncentred": not (model.center or model.center_given),
        "about a given centre": model.center_given,
        "standardised": model.standardize,
        "with a given scale": model.scale_given,
        whitening: model.whiten,
        "missing cells estimated": has_estimated,
    }
    parts += [trait for trait, holds in traits.items() if holds]
    dtype = np.result_type(shares, 1j) if model._is_complex else shares.dtype
    return f"PCAModel({', '.join(parts)}, {dtype} {library})"


def model_html(model: Any) -> str:
    """A PCA, a kernel PCA or an ICA: its description, its features and its variances.

    A batch of models shows the means over its members.
    """
    parts = [html_paragraph(repr(model))]
    if groups := getattr(model, "groups", None):
        parts.append(html_paragraph(f"Groups: {listed(groups)}"))
    if model.feature_names:
        parts.append(html_paragraph(f"Features: {listed(model.feature_names)}"))
    both = model.explained_variance, model.explained_variance_ratio
    variances, shares = (library_of(array).to_numpy(array) for array in both)
    values = np.stack([variances, shares, shares.cumsum(axis=-1)], axis=-1)
    columns = ["variance", "share", "cumulative share"]
    if batch_axes := tuple(range(values.ndim - 2)):
        values, columns = values.mean(axis=batch_axes), [f"mean {name}" for name in columns]
    return "".join([*parts, html_table(cells_of(values, model.component_names, columns))])


def _ends(length: int, most: int) -> list[int]:
    half = most // 2
    return [*range(length)] if length <= most else [*range(half), *range(length - half, length)]


def _format(column: HostArray, fixed: bool) -> list[str]:
    """Numbers with their decimal points in line, except those that need an exponent.

    In a column of sizes, such as variances, even the smallest shows three digits. In one with both
    signs, such as loadings, what is small beside the largest counts as 0. NaN is a dash.
    If `fixed`, all have the same decimals, however small they are.
    """
    if fixed:
        return [f"{value:z.{_DIGITS}f}" for value in column]
    sizes, finite = abs(column), np.isfinite(column)
    largest = np.max(sizes[finite], initial=0)
    if largest < _MOST_WHOLE and np.all(column[finite] == np.round(column[finite])):
        return [f"{value:z.0f}".replace("nan", "-") for value in column]
    counted = finite & (sizes > 0) & (sizes >= (largest if (column < 0).any() else 0))
    is_tiny = counted & (sizes < _LEAST_FIXED)
    if is_tiny.any() and largest < _SMALL:
        is_tiny = finite  # values that are all small are easier to compare in one notation
    is_extreme = is_tiny | (sizes >= _MOST_FIXED)
    most = np.max(sizes[finite & ~is_extreme], initial=1)
    least = np.min(sizes[counted & ~is_extreme], initial=most)
    decimals = max(_DIGITS - math.floor(math.log10(most)), 2 - math.floor(math.log10(least)))
    return [
        (f"{value:.3e}" if extreme else f"{value:z.{decimals}f}").replace("nan", "-")
        for value, extreme in zip(column, is_extreme, strict=True)
    ]
