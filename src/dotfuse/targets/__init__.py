"""CPU families as data."""
