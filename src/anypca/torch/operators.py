"""Import this before loading an exported program that holds a fit. It defines the operators."""

import anypca._backend.torch_operators  # noqa: F401
