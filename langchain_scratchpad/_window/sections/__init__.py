"""Each module offers one kind of quote. `recap.py` has their order."""
