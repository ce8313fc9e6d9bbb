"""`ScratchpadSaver`: scoped thread ids, guards on writes, and pads read from checkpoints."""
