"""Many kernels timed on many matrices, on this machine or on a cluster."""
