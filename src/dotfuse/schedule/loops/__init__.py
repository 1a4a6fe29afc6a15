"""Nests that run as plain vector loops: elementwise work, data movement and reductions."""
