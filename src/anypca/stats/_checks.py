"""What a statistic needs of its model and its arguments."""

import numbers
from collections.abc import Iterable
from typing import Any, TypeAlias

from anypca._inputs.arguments import whole_number
from anypca._models.model import PCAModel
from anypca.stats._host import on_host

Components: TypeAlias = int | slice | Iterable[int] | None


def check_model(model: Any, what: str) -> None:
    if not isinstance(model, PCAModel):
        is_estimator = isinstance(getattr(model, "model_", None), PCAModel)
        raise TypeError(
            f"{what} needs the model that anypca.fit returns, but got a {type(model).__name__}."
            + (" Pass its model_." if is_estimator else "")
        )


def check_single(model: Any, what: str) -> None:
    check_model(model, what)
    if model.components.ndim > 2:
        raise ValueError(
            f"{what} needs a single PCA, but the model is a batch of the shape "
            f"{tuple(model.components.shape[:-2])}. Fit the matrices one at a time."
        )


def check_level(level: float, name: str = "level") -> None:
    if not (isinstance(level, numbers.Real) and 0 < level < 1):
        raise ValueError(f"{name} must be strictly between 0 and 1, as 0.95 is, but is {level!r}.")


def check_complete(model: PCAModel, what: str) -> None:
    if not is_complete(model):
        raise ValueError(
            f"{what} needs the components that this model discarded: it has {model.n_components} "
            f"of {model.n_features}. Fit with n_components=None, and truncate afterwards."
        )


def check_centred(model: PCAModel, what: str) -> None:
    if not model.center:
        raise ValueError(f"{what} holds for centred data only. Fit with center=True.")


def is_complete(model: PCAModel) -> bool:
    """Whether the components hold all of the variance."""
    return float(on_host(model.noise_variance)) == 0


def known_samples(model: PCAModel, what: str) -> Any:
    if model.n_samples is None:
        raise ValueError(f"{what} needs the number of rows. Pass n_samples to from_covariance.")
    return model.n_samples


def sample_count(model: PCAModel, what: str) -> float:
    if (n := known_samples(model, what)) < 2:
        raise ValueError(
            f"{what} needs at least 2 samples, but the rows and their weights amount to {n:g}. "
            "Add rows, or spread the weight over more of them."
        )
    return n


def chosen(model: PCAModel, components: Components) -> list[int]:
    """The positions that `components` names, counted from 0. None names all."""
    every = range(model.n_components)
    if components is None or isinstance(components, slice):
        positions = list(every[components or slice(None)])
    else:
        listed = components if isinstance(components, Iterable) else [components]
        positions = [whole_number(i, "A component") for i in listed]
    if not positions or len(set(positions).intersection(every)) < len(positions):
        raise ValueError(
            f"The model's components are numbered from 0 to {every[-1]}, and each can be named "
            f"once, but got {components!r}. Name others, or fit with more."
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
