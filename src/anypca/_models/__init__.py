"""The fitted model, how it maps rows, and how it is saved."""
