"""PCA inside PyTorch code: a layer, a forward hook, and a fit across ranks."""

from anypca._models.pickling import allow_in_torch_load
from anypca.torch._distributed import fit_distributed
from anypca.torch._module import PCAModule, to_linear
from anypca.torch._record import record

__all__ = ["PCAModule", "fit_distributed", "record", "to_linear"]

allow_in_torch_load()
