"""Principal component analysis on any array: right by default, and fast."""

from anypca import stats
from anypca._ica.fit import ConvergenceWarning, fit_ica
from anypca._ica.model import ICAModel
from anypca._kernel.fit import fit_kernel
from anypca._kernel.model import KernelModel
from anypca._models.model import Diagnostics, PCAModel
from anypca._models.store import load
from anypca._pca.accumulator import Accumulator
from anypca._pca.fit import fit
from anypca._pca.fit_batches import fit_batches
from anypca._pca.from_covariance import from_covariance
from anypca._pca.svd import svd
from anypca._robust.fit import RobustFit, fit_robust
from anypca._solve.contract import AccuracyWarning

__all__ = [
    "Accumulator",
    "AccuracyWarning",
    "ConvergenceWarning",
    "Diagnostics",
    "ICAModel",
    "KernelModel",
    "PCAModel",
    "RobustFit",
    "fit",
    "fit_batches",
    "fit_ica",
    "fit_kernel",
    "fit_robust",
    "from_covariance",
    "load",
    "stats",
    "svd",
]
