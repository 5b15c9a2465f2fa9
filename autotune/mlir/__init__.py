"""A kernel as MLIR: as a file to keep, and as a back end whose code is timed beside ours."""
