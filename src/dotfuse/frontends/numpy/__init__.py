"""Tracing of plain NumPy functions."""
