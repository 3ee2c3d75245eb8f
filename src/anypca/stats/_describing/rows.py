"""How the rows relate to the components."""

from functools import partial
from typing import Any

from anypca._backend import Array, Rows
from anypca._inputs.dispatch import from_rows
from anypca._linalg import Engine
from anypca._models.model import PCAModel
from anypca._models.projection import Projection
from anypca.stats._blocks import column, for_each_row, whitened
from anypca.stats._checks import Components, check_model, check_single, chosen, known_samples


def row_cos2(model: PCAModel, x: Any) -> Any:
    """The share of each row's squared distance from the centre that lies along each component.

    The result has the layout that `model.transform(x)` has. A row at the centre gets zeros.
    """
    check_model(model, "row_cos2")
    compute = partial(for_each_row, model, statistic=_cos2, width=model.n_components)
    return from_rows(model, compute, x, model.component_names)


def _cos2(engine: Engine, projection: Projection, rows: Rows) -> Rows:
    lengths = engine.products.row_norms(rows)
    scores = engine.products.dot(rows, projection.components.mT)
    return (scores / engine.xp.where(lengths == 0, 1.0, lengths)) ** 2


def row_contributions(model: PCAModel, x: Any) -> Any:
    """Each row's part in the variance of each component, in percent.

    Over the fitted rows, a component's parts add up to 100. Under `weights`, a part is that of
    a row of weight 1, where the weights add up to `model.n_samples`. The result has the layout
    that `model.transform(x)` has.
    """
    check_model(model, "row_contributions")
    count = known_samples(model, "row_contributions")
    if not isinstance(count, int | float):
        check_single(model, "With weights that differ in their sums, row_contributions")

    percentages = partial(_percentages, count - model.correction)
    compute = partial(for_each_row, model, statistic=percentages, width=model.n_components)
    return from_rows(model, compute, x, model.component_names)


def _percentages(divisor: float, engine: Engine, projection: Projection, rows: Rows) -> Rows:
    return whitened(engine, projection, rows) ** 2 * (100 / divisor)


def hotelling_t2(model: PCAModel, x: Any, components: Components = None) -> Array:
    """Each row's T²: the sum of its squared scores, each divided by the component's variance.

    Null components add nothing. `t2_limit` gives the limits.

    Args:
        model: A fitted model.
        x: Rows, as for `model.transform`.
        components: Those to sum over, counted from 0; all by default. For T² on the components
            that a model of two would discard, fit them all and pass `slice(2, None)`.
    """
    check_model(model, "hotelling_t2")
    positions = chosen(model, components)

    def t2(engine: Engine, projection: Projection, rows: Rows) -> Rows:
        scores = whitened(engine, projection, rows)
        if components is not None:
            scores = engine.xp.take(
                scores, engine.xp.asarray(positions, device=engine.device), axis=-1
            )
        return engine.xp.vecdot(scores, scores)[..., None]

    return column(model, for_each_row(model, x, t2, 1), 0)
