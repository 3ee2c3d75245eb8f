"""The imitation's `cupyx.scipy`."""
