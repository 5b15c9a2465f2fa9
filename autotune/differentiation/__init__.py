"""Reverse-mode differentiation, from a kernel to the kernel of its gradients."""

from autotune.differentiation.gradient import Gradient, derive
from autotune.differentiation.targets import without_targets

__all__ = ["Gradient", "derive", "without_targets"]
