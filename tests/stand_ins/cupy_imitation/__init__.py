"""A strict imitation of CuPy 14, on NumPy. After `install()`, `import cupy` gives it.

It has a part of CuPy's names, with signatures no wider than CuPy's. As CuPy does, it
- refuses NumPy arrays as operands, and implicit conversion to them;
- gives arrays with no axes in place of scalars, and never warns of overflow;
- flushes subnormal float32 values to 0, except in copies, products and decompositions;
- cuts the operands of float32 products to TF32 if `CUPY_TF32` is set;
- returns nonsense from a failed decomposition, unless under `cupyx.errstate(linalg="raise")`.
"""

import sys
from pathlib import Path


def install():
    """Put the imitation in the place of any CuPy that is installed, for the rest of the process."""
    folder = str(Path(__file__).parent)
    if folder not in sys.path:
        for name in [name for name in sys.modules if name.split(".")[0] in ("cupy", "cupyx")]:
            del sys.modules[name]
        sys.path.insert(0, folder)
