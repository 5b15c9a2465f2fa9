"""Machine code to checked timings: the reference result, the timer, workers and the store."""
