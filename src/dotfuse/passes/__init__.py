"""Graph-to-graph rewrites."""
