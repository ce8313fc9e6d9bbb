"""Escaping, redacting, laying out and measuring plain text."""
