"""A pad in LangGraph: its channels in state, and its items in a store."""
