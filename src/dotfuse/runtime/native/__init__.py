"""Generators of the runtime's own native code. They are imported only when the cache lacks that code."""
