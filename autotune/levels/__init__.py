"""The kinds of storage level. Each is one class in one file, and is registered in `tensor.KINDS`."""
