"""From rows to eigenpairs that meet the accuracy contract. Start reading at `ladder.py`."""
