"""Times dotfuse beside its peers and the limits of this CPU: `python -m benchmarks --help`."""
