"""One adapter for each kind of container. None imports its library before the user has."""
