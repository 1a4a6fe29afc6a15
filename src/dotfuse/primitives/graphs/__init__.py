"""The graph of each primitive."""
