"""What a window would have done to a recorded conversation. No model is called."""
