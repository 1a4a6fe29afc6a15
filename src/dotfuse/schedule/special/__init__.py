"""Kernels that have generators of their own."""
