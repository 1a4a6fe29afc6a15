"""The format of a planned program, which is all that the runtime needs to know of planning."""
