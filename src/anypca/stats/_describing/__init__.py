"""What a fit says of its variables and its rows."""
