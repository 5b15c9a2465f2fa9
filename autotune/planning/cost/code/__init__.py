"""Counts on the code that a schedule runs: its finished nest tree, and its loop IR after the passes."""
