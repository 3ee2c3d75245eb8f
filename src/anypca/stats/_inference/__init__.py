"""How far the variances and the components may be from those of the population."""
