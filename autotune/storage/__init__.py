"""Files and arrays to level storage."""
