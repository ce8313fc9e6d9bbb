"""What a model is shown of a pad: its budget, and what has changed on it."""
