"""Runs lowering and scheduling in order, and gives their results addresses."""
