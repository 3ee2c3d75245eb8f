"""What `varimax`, `promax` and `sparse_loadings` give."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self

import numpy as np

from anypca._backend import Array, HostArray
from anypca._inputs.dispatch import from_rows
from anypca._models.model import PCAModel
from anypca.stats._blocks import scores_on
from anypca.stats._host import correlation_root, on_device, on_host
from anypca.stats._labelled import LabelledArray, with_labels
from anypca.stats._tables import Report, feature_labels, labelled

Method = Literal["varimax", "promax", "sparse"]

_DECIMALS = 5  # loadings that agree to so many tie, and the first of them leads


@dataclass(frozen=True, eq=False, repr=False)
class ReadableComponents(Report):
    """Rotated or sparse components. They print as their `sorted_table()`.

    Indexing, `T`, `abs` and `to_pandas()` give the loadings, in the order of the variables.

    Attributes:
        model: The model that they were made from.
        method: `"varimax"`, `"promax"` or `"sparse"`.
        components: The weights that make scores of centred and scaled rows, k × d. Sparse ones have
            length 1, and rotated ones give scores of variance 1.
        loadings: Features × components. Those of a rotation are the coefficients of each
            standardised variable on the scores, and sparse ones are the weights.
        structure: The correlations of the variables with the scores, features × components. After
            `varimax`, they equal the loadings.
        correlations: Those of the scores with one another, k × k.
        communalities: The share of each variable's variance that the scores explain together.
        explained_variance: What each component explains, with nothing counted twice. For a rotation
            that is variance of the standardised variables. For a sparse component it is the
            adjusted variance: that of its scores, less what the earlier ones explain of it.
        total_variance: The variance of all variables, in the same units.
        rotation: The k × k matrix by which the model's loadings were multiplied. None if sparse.
    """

    model: PCAModel
    method: Method
    components: Array
    loadings: Array
    structure: Array
    correlations: Array
    communalities: Array
    explained_variance: Array
    total_variance: Array
    rotation: Array

    @classmethod
    def _of(
        cls, model: PCAModel, method: Method, mixing: HostArray, **given: HostArray | None
    ) -> Self:
        """The scores are the model's whitened scores times `mixing`, which has k columns."""
        principal, mixing = correlation_root(model), mixing / np.linalg.norm(mixing, axis=0)
        arrays = given | {
            "structure": principal.T @ mixing,
            "correlations": mixing.T @ mixing,
            "communalities": np.sum((principal.T @ np.linalg.qr(mixing).Q) ** 2, axis=1),
        }
        fields = {name: a if a is None else on_device(model, a) for name, a in arrays.items()}
        features, names = feature_labels(model), _names(method, mixing.shape[1])
        for name, labels in (
            ("loadings", (features, names)),
            ("structure", (features, names)),
            ("correlations", (names, names)),
            ("communalities", (features,)),
        ):
            fields[name] = labelled(model, fields[name], *labels)
        return cls(model, method, **fields)

    @property
    def n_components(self) -> int:
        return self.components.shape[0]

    @property
    def component_names(self) -> tuple[str, ...]:
        """`("RC1", "RC2", …)` if rotated, and `("SPC1", "SPC2", …)` if sparse."""
        return _names(self.method, self.n_components)

    @property
    def share(self) -> Array:
        """Each component's share of `total_variance`. Rotated ones descend by it."""
        return self.explained_variance / self.total_variance

    def transform(self, x: Any) -> Any:
        """The scores of `x`, which is as for `model.transform`."""
        compute = partial(scores_on, self.model, self.components)
        return from_rows(self.model, compute, x, self.component_names)

    def sorted_table(self) -> LabelledArray:
        """The loadings and the communalities, with each variable under its strongest component."""
        order, features = self._order(), feature_labels(self.model)
        values = np.column_stack([on_host(self.loadings), on_host(self.communalities)])[order]
        rows = tuple(features[i] for i in order)
        table = with_labels(values, rows, (*self.component_names, "communality"))
        table._is_unitless = True
        return table

    def _order(self) -> HostArray:
        loadings = abs(on_host(self.loadings))
        sizes = loadings.max(axis=1).round(_DECIMALS)
        strongest = np.where(sizes > 0, loadings.argmax(axis=1), self.n_components)
        return np.lexsort((-sizes, strongest))

    def _caption(self) -> str:
        shares = ", ".join(f"{share:.1%}" for share in on_host(self.share))
        kind = "adjusted shares" if self.method == "sparse" else "shares"
        return f"{self.method.capitalize()} loadings, with {kind} of {shares}"

    def _table(self) -> LabelledArray:
        return with_labels(on_host(self.loadings), feature_labels(self.model), self.component_names)

    def _printed(self) -> LabelledArray:
        return self.sorted_table()


def fitted(model: Any) -> Any:
    """The model that knows the features and reads rows: itself, unless it was made from one."""
    return model.model if isinstance(model, ReadableComponents) else model


def shares_of(model: Any) -> Array:
    return model.share if isinstance(model, ReadableComponents) else model.explained_variance_ratio


def signs_of(loadings: HostArray) -> HostArray:
    """Those that make the largest entry of each column positive."""
    sizes = (abs(loadings) / abs(loadings).max(axis=0)).round(_DECIMALS)
    return np.sign(loadings[sizes.argmax(axis=0), range(loadings.shape[1])])


def _names(method: Method, count: int) -> tuple[str, ...]:
    return tuple(f"{'SPC' if method == 'sparse' else 'RC'}{i + 1}" for i in range(count))
