"""All that reads or writes MLIR.

    reading/    a linalg operation to a kernel; start at `reader.py`
    writing/    a candidate to a function whose loop order is pinned; start at `writer.py`
    running/    that function through MLIR's sparsifier, to be timed beside our code; start at `backend.py`
    pinning/    loop orders into a user's own module; start at `sites.py`
    plugin/     the static rule as a pass for mlir-opt

They share `tools.py`, which runs mlir-opt, `names.py`, and `hazards.py`, which knows where MLIR computes a
wrong result.
"""
