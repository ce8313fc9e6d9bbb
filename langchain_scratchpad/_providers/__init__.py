"""What each provider takes, and how a request is adapted to it."""
