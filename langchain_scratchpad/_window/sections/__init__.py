"""Each module offers one kind of quote. `planner.py` has their order."""
