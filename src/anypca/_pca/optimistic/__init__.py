"""The optimistic route. `route.py` has its steps, and the other files one of those each."""
