"""Path analysis: through which variables each variable acts on a component."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from anypca._backend import Array
from anypca._inputs.dispatch import aligned, values_of
from anypca._linalg import HOST
from anypca._linalg.memory import require_memory
from anypca._models.model import PCAModel
from anypca._pca.fit import fit
from anypca._rows.weights import WeightKind
from anypca.stats._checks import check_centred, check_complete, check_single, chosen_live
from anypca.stats._host import on_device, on_host
from anypca.stats._labelled import LabelledArray
from anypca.stats._tables import Report, feature_labels, labelled, left_out, table, with_note

_SQUARE_MATRICES = 5  # of float64, d × d: two results, their copies for the device, and a temporary


@dataclass(frozen=True, eq=False, repr=False)
class PathAnalysis(Report):
    """The effects of the variables on one component. Below, r are the variables' correlations.

    Attributes:
        component: The component, counted from 0.
        feature_names: The variables.
        direct: The standardised coefficients b of the component's regression on the variables.
        indirect: The effect rᵢₖ·bₖ of variable i through variable k, d × d with a zero diagonal.
        total: The direct effect and all indirect ones: the correlation with the component.
        decision: 2·b·total − b²: a variable's direct determination, plus all of its joint ones.
        direct_determination: b²: the fraction of the component's variance due to one variable.
        joint_determination: 2·bᵢ·rᵢₖ·bₖ for i < k, and zeros elsewhere: the fraction due to a pair.
            The direct and the joint determination coefficients add up to 1.
        dropped_rows: How many rows were left out for their missing cells.
    """

    component: int
    feature_names: tuple[Any, ...]
    direct: Array
    indirect: Array
    total: Array
    decision: Array
    direct_determination: Array
    joint_determination: Array
    dropped_rows: int = 0

    def _caption(self) -> str:
        direct = on_host(self.direct_determination).sum()
        return (
            f"Paths to PC{self.component + 1}, with a direct determination of {direct:.4f} and a "
            f"joint one of {1 - direct:z.4f}"
        )

    def _table(self) -> LabelledArray:
        indirect = on_host(self.indirect).sum(axis=1)
        columns = {"direct": self.direct, "indirect": indirect, "total": self.total}
        return table(self.feature_names, columns | {"decision": self.decision})

    def _printed(self) -> LabelledArray:
        return with_note(self._table(), left_out(self.dropped_rows))


def path_analysis(
    model: PCAModel,
    x: Any = None,
    component: int = 0,
    *,
    weights: Any = None,
    weight_kind: WeightKind | None = None,
) -> PathAnalysis:
    """Split each variable's correlation with a component into direct and indirect effects.

    Args:
        model: A fitted model.
        x: The rows that give the variables' correlations. A model with all of its components
            knows those of its own rows, and needs none. If the model was fitted with `missing`,
            incomplete rows are left out.
        component: The component, counted from 0.
        weights: For the rows of `x`, as for `anypca.fit`.
        weight_kind: As for `anypca.fit`. Correlations are the same for both kinds.
    """
    check_single(model, "path_analysis")
    (position,) = chosen_live(model, [component])
    source = _whole_fit(model, x, weights, weight_kind)
    deviations = np.sqrt(on_host(source.feature_variance))
    require_memory(
        HOST,
        _SQUARE_MATRICES * 8 * model.n_features**2,
        f"A path analysis of {model.n_features} variables",
        "Fit fewer variables.",
    )
    # The correlation matrix is factor @ factor.T, which keeps small components accurate.
    factor = on_host(source.components).T * np.sqrt(on_host(source.explained_variance))
    factor /= np.where(deviations > 0, deviations, np.inf)[:, None]
    direct = on_host(model.components)[position] * deviations
    direct *= on_host(source.scale) / on_host(model.scale)
    if not (deviation := np.linalg.norm(direct @ factor)):
        raise ValueError(f"PC{position + 1} does not vary over the rows of x. Pass other rows.")
    direct /= deviation
    total = factor @ (direct @ factor)
    indirect = factor @ factor.T * direct
    np.fill_diagonal(indirect, 0)
    joint = np.triu(2 * direct[:, None] * indirect)
    names = feature_labels(model)
    arrays = (direct, indirect, total, 2 * direct * total - direct**2, direct**2, joint)
    results = [labelled(model, on_device(model, a), *[names] * a.ndim) for a in arrays]
    found = PathAnalysis(position, names, *results)
    return replace(found, dropped_rows=source.diagnostics.dropped_rows)


def _whole_fit(model: PCAModel, x: Any, weights: Any, weight_kind: WeightKind | None) -> PCAModel:
    """A centred model that has all of the rows' variance."""
    if x is None:
        check_centred(model, "Without x, path_analysis")
        check_complete(model, "Without x, path_analysis")
        return model
    weights = aligned(weights, x, "weights", model.feature_names)
    x = values_of(x, model.feature_names)
    whole = fit(
        x,
        standardize=True,
        weights=weights,
        weight_kind=weight_kind,
        correction=0,
        missing="raise" if model.missing == "raise" else "drop",
        feature_axis=model.feature_axis,
    )
    if whole.n_features != model.n_features:
        raise ValueError(
            f"The model has {model.n_features} features, but x has {whole.n_features}."
        )
    return whole
