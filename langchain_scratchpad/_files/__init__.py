"""A pad in files: logs, snapshots and Markdown."""
