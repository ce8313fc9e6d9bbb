"""The pad and its files. Standard library only."""
