"""PCA that outlying rows and cells cannot sway."""
