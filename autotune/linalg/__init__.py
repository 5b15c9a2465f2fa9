"""Triangular solves, preconditioners and conjugate gradients, all written as kernels of the language."""

from autotune.linalg.conjugate_gradients import cg
from autotune.linalg.cycles import multigrid
from autotune.linalg.factorisations import ic0, ilu0
from autotune.linalg.solves import triangular

__all__ = ["cg", "ic0", "ilu0", "multigrid", "triangular"]
