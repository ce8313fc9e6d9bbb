"""The checkpointer adapter."""
