"""Eager calls: products, binary ops and reorders."""
