"""Components that people can read: rotated or sparse."""
