"""What a file holds for each kind of record. A field has the name of its attribute.

To add a field, list it with the version that brings it, and the value that a file without it stands
for. Never rename or remove a field: files that users saved have to open for ever.
"""

from typing import Any, NamedTuple

NEWEST_VERSION = 4
TYPED_LABELS_VERSION = 2  # the first in which a label can be other than a value of JSON
COMPLEX_VERSION = 3  # the first with complex arrays, which are stored as their interleaved parts


class Field(NamedTuple):
    name: str
    since: int = 1  # the version of the format that added it
    default: Any = None  # what a file without an added field means by that
    later_choices: tuple[tuple[str, int], ...] = ()  # each with the version that added it

    def version_for(self, value: Any) -> int:
        """The oldest version whose readers understand `value` in this field."""
        return dict(self.later_choices).get(value, self.since) if type(value) is str else self.since

    def is_implied(self, value: Any) -> bool:
        """Whether a file can leave `value` out, so that older releases can still open it."""
        return self.since > 1 and type(value) is type(self.default) and value == self.default


FIELDS: dict[str, tuple[Field, ...]] = {
    "diagnostics": (
        Field("solver"),
        Field("reason"),
        Field("passes"),
        Field("error_estimate"),
        Field("dropped_rows", since=3, default=0),
        Field("estimated_share", since=3),
        Field("weighted_rows", since=3),
        Field("sketch_error", since=3),
    ),
    "pca": (
        Field("components"),
        Field("explained_variance"),
        Field("mean"),
        Field("scale"),
        Field("feature_variance"),
        Field("noise_variance"),
        Field("n_samples"),
        Field("rank"),
        Field("feature_names"),
        Field("diagnostics"),
        Field("center"),
        Field("standardize"),
        Field("center_given", since=4, default=False),
        Field("scale_given", since=4, default=False),
        Field("gap_loadings", since=4),
        Field("gap_deviations", since=4),
        Field("whiten", later_choices=(("zca", 2),)),
        Field("whiten_power", since=2, default=0.5),
        Field("whiten_eps", since=2, default=0.0),
        Field("correction"),
        Field("missing", since=2, default="raise"),
        Field("counts_assumed", since=3, default=False),
        Field("groups", since=3),
        Field("feature_axis"),
    ),
    "kernel": (
        Field("function"),
        Field("gamma"),
        Field("degree"),
        Field("coef0"),
    ),
    "kernel_pca": (
        Field("eigenvalues"),
        Field("total_variance"),
        Field("rank"),
        Field("kernel"),
        Field("rows"),
        Field("scores"),
        Field("coefficients"),
        Field("offset"),
        Field("origin"),
        Field("waves"),
        Field("widened"),
        Field("mean", since=2, default=None),
        Field("scale", since=2, default=None),
        Field("n_samples"),
        Field("n_features"),
        Field("feature_names"),
        Field("feature_axis"),
        Field("diagnostics"),
    ),
    "ica": (
        Field("unmixing"),
        Field("mixing"),
        Field("whitening"),
        Field("mean"),
        Field("feature_variance"),
        Field("n_iter"),
        Field("converged"),
        Field("n_samples"),
        Field("feature_names"),
        Field("feature_axis"),
    ),
    "monitor": (
        Field("model"),
        Field("t2_limit"),
        Field("spe_limit"),
        Field("level"),
        Field("limits"),
        Field("set_aside", since=2, default=()),
        Field("set_aside_by_calibrate", since=2, default=()),
        Field("constants", since=2, default=None),
    ),
    # A monitor without this record scores its constant variables in their own unit.
    "constants": (
        Field("values", since=2),  # of each variable that was constant, and NaN for the others
        Field("tolerance", since=2),  # the relative change that still counts as rounding
    ),
    "moments": (
        Field("n_rows"),
        Field("weight"),
        Field("shift"),  # the mean is `shift + offset`
        Field("offset"),
        Field("unit"),
        # These two are of the columns divided by `unit`, and have `weight` as their divisor.
        Field("variance"),
        Field("covariance"),
        Field("effective", since=2),  # (Σw)²/Σw². Without it, all weights count rows
        Field("whole", since=2, default=True),  # whether all weights were whole numbers
        # A sketch has no `covariance`. In the data's units, the true one exceeds
        # `directions.T @ directions` by a matrix whose norm is at most `error ** 2`.
        Field("directions", since=3),
        Field("error", since=3),
    ),
    "accumulator": (
        Field("feature_axis"),
        Field("batch_dims"),
        Field("feature_names", since=2, default=None),
        Field("signature"),
        Field("moments"),
        Field("exact", since=2, default=True),
        Field("decay", since=2),
        # The ε of its least accurate product. 0 stands for that of the covariance's dtype.
        Field("matrix_eps", since=2, default=0.0),
        Field("rounded_rows", since=2, default=False),  # whether any were, for int8 products
        Field("weights_count_rows", since=2, default=True),  # even if they are not whole
        Field("rounding", since=3, default=0.0),  # the ε of the coarsest dtype of its rows
        Field("largest", since=3),  # each column's largest deviation so far, under `decay`
        Field("sketch", since=3),
        Field("parts", since=3, default=1),
    ),
}

# An accumulator's `signature` is a list of these, in this order: whether the model is float32, the
# batch shape followed by d, the feature axis, the column names, and the number of rows.
SIGNATURE_ITEMS = ("single", "shape", "feature_axis", "names", "n_rows")
