"""What a statistic needs of its model and its arguments."""

import numbers
from typing import Any, TypeAlias

from anypca._backend import HostArray
from anypca._ica.model import ICAModel
from anypca._inputs.names import in_member
from anypca._kernel.model import KernelModel
from anypca._models.components import Components as Components
from anypca._models.components import component_positions
from anypca._models.model import ESTIMATING_SOLVER, PCAModel
from anypca._models.store import plain_number
from anypca.stats._host import on_host
from anypca.stats._readable.result import ReadableComponents

AnyModel: TypeAlias = PCAModel | KernelModel | ICAModel

_OF_VARIANCES_ALONE = ("summary", "scree")  # which therefore take a model of complex data


def check_any_model(model: Any, what: str) -> None:
    if not isinstance(model, AnyModel):
        held = [
            name for name in ("model_", "model") if isinstance(getattr(model, name, 0), AnyModel)
        ]
        is_readable = isinstance(model, ReadableComponents)
        caveat = ", which gives the numbers before any rotation or sparsity" if is_readable else ""
        raise TypeError(
            f"{what} needs the model that anypca.fit returns, but got a {type(model).__name__}."
            + "".join(f" Pass its {name}{caveat}." for name in held)
        )
    if model.n_components == 0:
        raise ValueError(f"{what} needs a component, but the model has none.")
    if isinstance(model, PCAModel) and what not in _OF_VARIANCES_ALONE:
        model._require_real(what)


def check_model(model: Any, what: str) -> None:
    check_any_model(model, what)
    if not isinstance(model, PCAModel):
        raise TypeError(
            f"{what} needs the orthogonal axes that anypca.fit returns, which this "
            f"{type(model).__name__} lacks. It works in stats.summary, plot.scree and plot.scores."
        )


def check_unbatched(model: Any, what: str) -> None:
    check_any_model(model, what)
    if batch := tuple(model.explained_variance.shape[:-1]):
        raise ValueError(
            f"{what} needs a single PCA, but the model is a batch of the shape {batch}. Pass its "
            "members one at a time, as model[i]."
        )


def check_single(model: Any, what: str) -> None:
    check_model(model, what)
    check_unbatched(model, what)


def check_level(level: float, name: str = "level") -> None:
    if not (isinstance(level, numbers.Real) and 0 < level < 1):
        raise ValueError(f"{name} must be strictly between 0 and 1, as 0.95 is, but is {level!r}.")


def check_complete(model: PCAModel, what: str, members: HostArray | bool = True) -> None:
    """`members` says which of a batch have to be complete."""
    if (lacking := members & (on_host(model.noise_variance) > 0)).any():
        where = in_member(lacking, model.groups)
        raise ValueError(
            f"{what} needs the components that this model discarded{where}: it has "
            f"{model.n_components} of {model.n_features}. Fit with n_components=None, and truncate "
            "afterwards."
        )


def check_centred(model: PCAModel, what: str) -> None:
    if not model.center:
        raise ValueError(
            f"{what} holds only for data that are centred on their mean. Fit with center=True."
        )


def is_complete(model: PCAModel) -> bool:
    """Whether the components hold all of the variance."""
    return float(on_host(model.noise_variance)) == 0


def has_estimates(model: PCAModel) -> bool:
    """Whether its fit has estimated missing cells."""
    return model.diagnostics.solver == ESTIMATING_SOLVER


def check_no_estimates(model: PCAModel, what: str, remedy: str) -> None:
    if has_estimates(model):
        raise ValueError(
            f"{what} holds for complete rows, and would claim too much for a model whose missing "
            f'cells were estimated. Use {remedy}, or fit with missing="drop".'
        )


def known_samples(model: PCAModel, what: str) -> Any:
    if model.n_samples is None:
        raise ValueError(f"{what} needs the number of rows. Pass n_samples to from_covariance.")
    # After a traced or a differentiable fit, even a single count is an array.
    return model.n_samples if model.batch_shape else plain_number(float(on_host(model.n_samples)))


def check_weight_kind(is_assumed: bool, what: str) -> None:
    if is_assumed:
        raise ValueError(
            f"{what} depends on the number of rows, and whole-number weights leave that open. With "
            'the weights, pass weight_kind="counts" if each says how often its row was observed, '
            'or weight_kind="relative" for survey weights and the like.'
        )


def sample_count(model: PCAModel, what: str) -> float:
    check_weight_kind(model.counts_assumed, what)
    if (n := known_samples(model, what)) < 2:
        raise ValueError(
            f"{what} needs at least 2 samples, but the rows and their weights amount to {n:g}. "
            "Add rows, or spread the weight over more of them."
        )
    return n


def chosen(model: Any, components: Components) -> list[int]:
    """The positions that `components` names, counted from 0. None names all."""
    if not (positions := component_positions(components, model.n_components)):
        raise ValueError(
            f"The model's components are numbered from 0 to {model.n_components - 1}, and "
            f"{components!r} names none of them. Name others, or fit with more."
        )
    return positions


def chosen_live(model: PCAModel, components: Components) -> list[int]:
    """`chosen`, where a null component would have no meaning."""
    positions = chosen(model, components)
    if max(positions) >= model.rank:
        raise ValueError(
            f"PC{max(positions) + 1} has no variance, as the data have rank {model.rank}. Name an "
            "earlier component."
        )
    return positions
