"""Measurements. `docs/benchmarks.md` has the method and the figures."""
