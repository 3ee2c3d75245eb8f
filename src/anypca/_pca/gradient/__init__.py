"""Gradients through a fit. `attach.py` joins a model to its inputs, and starts the backward."""
