"""What puts the pad in front of a model: rendering and the middleware."""
