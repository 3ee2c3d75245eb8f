"""scikit-learn's estimators with anypca inside: change the import, and keep the rest."""

from anypca.sklearn._fast_ica import FastICA
from anypca.sklearn._incremental_pca import IncrementalPCA
from anypca.sklearn._kernel_pca import KernelPCA
from anypca.sklearn._pca import PCA
from anypca.sklearn._truncated_svd import TruncatedSVD

__all__ = ["PCA", "FastICA", "IncrementalPCA", "KernelPCA", "TruncatedSVD"]
