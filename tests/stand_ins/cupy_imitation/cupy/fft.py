"""array-api-compat imports this module, and no fit uses it."""
