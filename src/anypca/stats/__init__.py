"""Statistics of a fitted model: description, choosing k, inference and monitoring."""

from anypca.stats._choosing.cross_validation import CrossValidation, cross_validate
from anypca.stats._choosing.parallel import ParallelAnalysis, parallel_analysis
from anypca.stats._choosing.rules import (
    kaiser_rule,
    minka_rule,
    share_rule,
)
from anypca.stats._describing.comparing import effective_rank, participation_ratio, principal_angles
from anypca.stats._describing.path import PathAnalysis, path_analysis
from anypca.stats._describing.rows import hotelling_t2, row_contributions, row_cos2
from anypca.stats._describing.summary import Summary, summary
from anypca.stats._describing.supplementary import (
    Categories,
    supplementary_categories,
    supplementary_variables,
)
from anypca.stats._describing.variables import (
    communalities,
    components,
    loadings,
    variable_contributions,
    variable_cos2,
)
from anypca.stats._inference.bootstrap import Bootstrap, bootstrap
from anypca.stats._inference.formulas import (
    component_standard_errors,
    eigenvalue_intervals,
    eigenvalue_standard_errors,
)
from anypca.stats._labelled import LabelledArray
from anypca.stats._monitoring.limits import ControlEllipse, control_ellipse, spe_limit, t2_limit
from anypca.stats._monitoring.monitor import Contributions, Monitor, Scores, monitor
from anypca.stats._monitoring.outliers import DroppedRow, Screening, drop_outliers
from anypca.stats._readable.result import ReadableComponents
from anypca.stats._readable.rotations import promax, varimax
from anypca.stats._readable.sparse import sparse_loadings

Varimax = ReadableComponents

__all__ = [
    "Bootstrap",
    "Categories",
    "Contributions",
    "ControlEllipse",
    "CrossValidation",
    "DroppedRow",
    "LabelledArray",
    "Monitor",
    "ParallelAnalysis",
    "PathAnalysis",
    "ReadableComponents",
    "Scores",
    "Screening",
    "Summary",
    "Varimax",
    "bootstrap",
    "communalities",
    "component_standard_errors",
    "components",
    "control_ellipse",
    "cross_validate",
    "drop_outliers",
    "effective_rank",
    "eigenvalue_intervals",
    "eigenvalue_standard_errors",
    "hotelling_t2",
    "kaiser_rule",
    "loadings",
    "minka_rule",
    "monitor",
    "parallel_analysis",
    "participation_ratio",
    "path_analysis",
    "principal_angles",
    "promax",
    "row_contributions",
    "row_cos2",
    "share_rule",
    "sparse_loadings",
    "spe_limit",
    "summary",
    "supplementary_categories",
    "supplementary_variables",
    "t2_limit",
    "variable_contributions",
    "variable_cos2",
    "varimax",
]
