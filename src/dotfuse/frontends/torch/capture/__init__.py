"""From Dynamo's graph to a trace of ATen calls."""
