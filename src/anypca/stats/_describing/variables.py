"""How the variables relate to the components. Matrices are features × components."""

from anypca._backend import Array
from anypca._inputs.dispatch import as_maps
from anypca._models.model import PCAModel
from anypca.stats._checks import check_model
from anypca.stats._readable.result import ReadableComponents
from anypca.stats._tables import by_feature


def components(model: PCAModel) -> Array:
    """The eigenvectors as columns of length 1, features × components.

    A model of a DataArray gives a DataArray, in which each component is a map of the features.

    Example:
        >>> import anypca, pandas
        >>> x = pandas.DataFrame({"width": [0, 3, 6], "height": [0, 4, 8]})
        >>> anypca.stats.components(anypca.fit(x, 1))
                   PC1
        width   0.6000
        height  0.8000
    """
    check_model(model, "components")
    # A feature that had no value, such as a place on land, has NaN as its mean and on a map.
    if (maps := as_maps(model, model.components + 0 * model.mean[..., None, :])) is not None:
        return maps
    return by_feature(model, model._library.copy(model.components.mT, model.components.dtype))


def loadings(model: PCAModel | ReadableComponents) -> Array:
    """The correlation of each variable with each component, features × components.

    A constant variable has loadings of 0. Under `center=False` they are cosines: correlations
    about the origin. Rotated or sparse components give their own `loadings`.

    Example:
        >>> import anypca
        >>> anypca.stats.loadings(anypca.from_covariance([[5, 4], [4, 5]])).round(3)
        array([[ 0.949,  0.316],
               [ 0.949, -0.316]])
    """
    if isinstance(model, ReadableComponents):
        return model.loadings
    check_model(model, "loadings")
    xp, variance = model._library.xp, model.feature_variance[..., None]
    coordinates = model.components.mT * xp.sqrt(model.explained_variance)[..., None, :]
    correlations = coordinates / xp.sqrt(xp.where(variance > 0, variance, xp.inf))
    return by_feature(model, xp.clip(correlations, -1.0, 1.0))


def variable_cos2(model: PCAModel) -> Array:
    """The share of each variable's variance that each component explains: the squared loadings."""
    check_model(model, "variable_cos2")
    return by_feature(model, loadings(model) ** 2)


def communalities(model: PCAModel | ReadableComponents) -> Array:
    """The share of each variable's variance that the model's components explain together."""
    if isinstance(model, ReadableComponents):
        return model.communalities
    check_model(model, "communalities")
    return by_feature(model, model._library.xp.sum(loadings(model) ** 2, axis=-1))


def variable_contributions(model: PCAModel) -> Array:
    """Each variable's part in each component, in percent. A component's parts add up to 100."""
    check_model(model, "variable_contributions")
    return by_feature(model, 100 * model.components.mT**2)
