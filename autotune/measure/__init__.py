"""Machine code to checked timings: the reference result, the timer and the workers."""
