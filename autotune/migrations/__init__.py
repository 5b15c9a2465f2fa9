"""Opens what earlier releases stored: one module for each kind of file."""
