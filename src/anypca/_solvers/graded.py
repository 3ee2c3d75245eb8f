from anypca._linalg.eigenpairs import EIGH_ROUNDING

__all__ = ["EIGH_ROUNDING"]
