"""One algorithm a file. Each is given its matrix, and is told when its answer will do."""
