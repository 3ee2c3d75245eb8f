"""Process monitoring: T² and the SPE, their limits, and the outliers that would spoil those."""
