"""A pad in LangGraph: its state channels, its items in a store, and how a tool opens it."""
