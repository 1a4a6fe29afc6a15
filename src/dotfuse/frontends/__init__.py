"""NumPy, JAX, PyTorch and HLO text as graphs."""
