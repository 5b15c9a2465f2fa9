"""Fits the learned strategies to results."""
