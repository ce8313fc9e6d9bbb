"""Reads messages into events, and adapts a request to its provider."""
