"""A generator for each kind of kernel."""
