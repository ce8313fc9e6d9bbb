"""Reads messages into events. Only this package looks inside their content."""
