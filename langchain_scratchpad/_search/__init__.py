"""Splits text into passages, and ranks them by their words or their meaning."""
