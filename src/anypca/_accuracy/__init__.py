"""The accuracy contract, and what decides whether a result meets it."""
