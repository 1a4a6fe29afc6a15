"""A command that checks and times the primitives, with the arguments and output of benchdnn."""
