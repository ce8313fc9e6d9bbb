"""The command line: stored pads and conversations, and replays of traces."""
