"""Types, ops, graphs, layouts and the reference interpreter."""
