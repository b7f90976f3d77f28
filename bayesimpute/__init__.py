"""Bayesian multiple imputation with a convergence audit."""

import lazy_loader

# Names load on first use, from the list in __init__.pyi, because numba, ArviZ and PyMC take seconds to import.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
