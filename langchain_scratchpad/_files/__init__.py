"""Logs, snapshots and Markdown memory files."""
