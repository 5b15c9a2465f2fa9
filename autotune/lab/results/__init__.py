"""The store of measured cases."""
