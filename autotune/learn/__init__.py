"""Timings to a strategy: the cost model, its fitting with optuna, and held-out scoring."""
