"""oneDNN's descriptions of memory: types, tags and blocks."""
