"""Plans a request within a window, and renders the plan. It sees a pad only as a `PadSection`."""
