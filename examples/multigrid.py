"""A V-cycle over a hierarchy from pyamg. The extents are dynamic, so each kernel serves every level."""

import numpy as np
import pyamg

import autotune

fine = pyamg.gallery.poisson((150, 150), format="csr")
*levels, coarsest = pyamg.ruge_stuben_solver(fine).levels
coarsest_inverse = np.linalg.inv(coarsest.A.toarray())
b = np.ones(fine.shape[0])


def compiled(expr: str, **samples: object) -> autotune.CompiledKernel:
    return autotune.compile(autotune.Kernel(expr), samples, dynamic=True)


top = levels[0]
jacobi = compiled("y[i] = x[i] + w[i] * (b[i] - sum[k](A[i,k] * x[k]))", A=fine, x=b, b=b, w=b)
restrict = compiled("r[i] = b[i] - A[i,k] * x[k]; c[j] = R[j,i] * r[i]", A=fine, R=top.R, x=b, b=b)
correct = compiled("x[i] += P[i,j] * e[j]", P=top.P, x=b)
calls = [
    (
        jacobi.bind(A=level.A, w=0.7 / level.A.diagonal()),
        restrict.bind(A=level.A, R=level.R),
        correct.bind(P=level.P),
    )
    for level in levels
]


def cycle(x: np.ndarray, b: np.ndarray, depth: int = 0) -> np.ndarray:
    if depth == len(levels):
        return coarsest_inverse @ b
    smooth, to_coarse, from_coarse = calls[depth]
    x = smooth(x=smooth(x=x, b=b), b=b)
    residual = to_coarse(x=x, b=b)
    from_coarse(x=x, e=cycle(np.zeros_like(residual), residual, depth + 1))
    return smooth(x=smooth(x=x, b=b), b=b)


x = np.zeros_like(b)
for _ in range(15):
    x = cycle(x, b)

residual = np.linalg.norm(b - fine @ x) / np.linalg.norm(b)
assert residual < 1e-8
print(f"{len(levels) + 1} levels, relative residual {residual:.1e} after 15 cycles")
