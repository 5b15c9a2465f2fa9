"""Runs machine code on checked operands."""
