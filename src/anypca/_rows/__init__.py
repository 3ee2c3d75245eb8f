"""Rows in blocks, their moments, and the centred matrix that solvers see."""
