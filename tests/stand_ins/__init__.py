"""Stand-ins for a GPU. They run the code that a card would run, and are no proof that it works."""
