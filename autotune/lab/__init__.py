"""Campaigns, their results, fitting and reports. No call of the library needs it."""
