"""From what users pass to arrays and labels, with the checks on it."""
