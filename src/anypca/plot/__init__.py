"""Figures of a fitted model, in matplotlib. Each function takes `ax`, and returns it."""

try:
    import matplotlib  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("anypca.plot needs matplotlib: pip install matplotlib") from error

from anypca.plot._charts import contributions, spe_chart, t2_chart
from anypca.plot._outliers import outlier_map
from anypca.plot._scores import biplot, control_ellipse, qq, scores
from anypca.plot._variables import correlation_circle, loadings
from anypca.plot._variances import scree

__all__ = [
    "biplot",
    "contributions",
    "control_ellipse",
    "correlation_circle",
    "loadings",
    "outlier_map",
    "qq",
    "scores",
    "scree",
    "spe_chart",
    "t2_chart",
]
