"""Products, most of which run on register tiles."""
