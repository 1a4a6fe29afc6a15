"""Nests that run together, block by block."""
