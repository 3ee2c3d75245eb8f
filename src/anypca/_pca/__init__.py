"""The ways to fit a PCA, from the arguments to the finished model."""
