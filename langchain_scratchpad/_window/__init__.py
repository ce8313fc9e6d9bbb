"""Plans a request within a window, and renders the plan. It knows nothing of the pad."""
