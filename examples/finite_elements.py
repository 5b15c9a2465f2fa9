"""Solves a Poisson problem from scikit-fem by conjugate gradients, with IC(0) and with multigrid."""

import numpy as np
import pyamg
import skfem
from scipy.sparse.linalg import spsolve
from skfem.models.poisson import laplace, unit_load

from autotune.linalg import cg, ic0, multigrid

basis = skfem.Basis(skfem.MeshTri.init_circle(5), skfem.ElementTriP2())
A, b = skfem.condense(laplace.assemble(basis), unit_load.assemble(basis), D=basis.get_dofs(), expand=False)
expected = spsolve(A, b)

for name, M in {"IC(0)": ic0(A), "multigrid": multigrid(pyamg.smoothed_aggregation_solver(A))}.items():
    steps = []
    solution, failed = cg(A, b, rtol=1e-10, M=M, callback=steps.append)
    assert not failed and np.allclose(solution, expected)
    print(f"{name}: {len(b):,} unknowns in {len(steps)} iterations")
