"""Fits of rows with missing cells."""
