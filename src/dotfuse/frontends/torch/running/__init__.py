"""Running a trace on tensors."""
