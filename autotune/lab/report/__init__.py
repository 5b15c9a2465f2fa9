"""Timings to tables, plots and the HTML page."""
