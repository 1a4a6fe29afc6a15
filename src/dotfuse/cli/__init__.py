"""The dotfuse command."""
