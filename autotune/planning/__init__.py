"""Chooses a schedule."""
