"""A namespace's conversations in the store: what is kept of them, and how it comes back."""
