"""Reverse-mode differentiation, from a kernel to the kernel of its gradients."""
