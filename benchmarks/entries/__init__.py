"""The table of `sweep.py`: how to call each function, and what to race it against."""

from entries import estimators, figures, fits, models, statistics

FAMILIES = {
    "fits": fits.FITS,
    "solvers": fits.SOLVERS,
    "streams": fits.STREAMS,
    "kernels, ICA": fits.NONLINEAR + models.NONLINEAR,
    "missing cells": fits.MISSING + models.MISSING,
    "rows": models.ROWS,
    "torch": fits.TORCH + models.TORCH,
    "estimators": estimators.ESTIMATORS,
    "statistics of a model": statistics.OF_A_MODEL,
    "statistics of rows": statistics.OF_ROWS,
    "resampling": statistics.RESAMPLING,
    "plots": figures.PLOTS,
}
