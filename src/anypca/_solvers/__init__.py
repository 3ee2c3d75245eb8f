"""One algorithm a file. Each takes an operator, and a rule that says when its answer will do."""
