"""Pins loop orders in a user's MLIR module, and leaves the rest of its text as it is."""
