"""MLIR as a back end, whose code is timed beside ours."""
