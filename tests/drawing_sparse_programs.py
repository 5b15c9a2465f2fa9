"""Random programs whose statements each cost their entries, with their values by SciPy.

Every stored value is positive, so an entry is present just where SciPy's result is not zero.
"""

import re
from dataclasses import dataclass
from random import Random

import numpy as np
from scipy import sparse

PER_ROW, WIDTH = 3, 4


def operands_of_size(n):
    rng = np.random.default_rng(n)

    def matrix():
        # Near the diagonal, so that masks and products meet as often at every size.
        rows = np.repeat(np.arange(n), PER_ROW)
        offsets = rng.permuted(np.tile(np.arange(-4, 5), (n, 1)), axis=1)[:, :PER_ROW]
        return sparse.csr_array((rng.uniform(0.5, 1.5, rows.size), (rows, (rows + offsets.ravel()) % n)))

    dense = {"x": rng.uniform(0.5, 1.5, n), "X": rng.uniform(0.5, 1.5, (n, WIDTH))}
    return {"A": matrix(), "B": matrix(), **dense}


def on(M, value):
    """`value(i, j, M[i,j])` at the entries of M."""
    M = M.tocoo()
    return sparse.csr_array((value(*M.coords, M.data).astype(float), M.coords), M.shape)


def where(M, test):
    return on(M, lambda i, j, m: m * test(i, j, m))


def pattern(M):
    return (M != 0).astype(float)


def semiring(M, N, reduce, combine):
    """Over the k at which both M[i,k] and N[k,j] are stored."""
    M, N = M.tocoo(), N.tocsr()
    rows = N[M.col].tocoo()
    keys, places = np.unique(M.row[rows.row].astype(int) * N.shape[1] + rows.col, return_inverse=True)
    terms = combine(M.data[rows.row], rows.data)
    values = np.empty(len(keys))
    values[places] = terms
    reduce.at(values, places, terms)
    return sparse.csr_array((values, np.divmod(keys, N.shape[1])), M.shape)


def row_max(M):
    return M.max(axis=1).toarray()


def row_min(M):
    least = np.full(M.shape[0], np.inf)
    np.minimum.at(least, M.tocoo().row, M.tocoo().data)
    return least


def dots(U, V):
    return lambda i, j, m: (U[i] * V[j]).sum(1)


def min_plus(M, N):
    return semiring(M, N, np.minimum, np.add)


def capped_min_plus(M, N, P):
    paths, guard = min_plus(M, N), pattern(M + P)
    return (9 * (guard - guard * pattern(paths)) + guard * paths).minimum(9)


def short_cut(M, N, P):
    """The entries of P that no path through M and N beats."""
    return P - P * pattern(where(min_plus(M, N), lambda i, j, length: length <= 2))


# M, N and P stand for sparse matrices, which may be read transposed; u and v for vectors; U and V for blocks.
MATRICES = {
    "M[i,k] * N[k,j]": lambda M, N: M @ N,
    "M[i,k] * u[k] * N[k,j]": lambda M, N, u: (M * u) @ N,
    "sum[k](M[i,k] * N[k,j]) ** 2": lambda M, N: (M @ N) ** 2,
    "sum[k](M[i,k] * N[k,j]) + P[i,j]": lambda M, N, P: M @ N + P,
    "sum[k](M[i,k] * N[k,j]) if P[i,j]": lambda M, N, P: (M @ N) * pattern(P),
    "sum[k](M[i,k] * N[k,j]) if not P[i,j]": lambda M, N, P: M @ N - (M @ N) * pattern(P),
    "P[i,j] * M[i,k] * N[k,j]": lambda M, N, P: P * (M @ N),
    "max[k](M[i,k] * N[k,j])": lambda M, N: semiring(M, N, np.maximum, np.multiply),
    "P[i,j] * max[k](M[i,k] * N[k,j])": lambda M, N, P: P * semiring(M, N, np.maximum, np.multiply),
    "P[i,j] if min[k](M[i,k] + N[k,j] if M[i,k] and N[k,j]) > 2": short_cut,
    "min[k](M[i,k] + N[k,j] if M[i,k] and N[k,j]) if any[k](M[i,k] and N[k,j])": min_plus,
    "min(9, min[k](M[i,k] + N[k,j] if M[i,k] and N[k,j])) if M[i,j] or P[i,j]": capped_min_plus,
    "tanh(sum[f](U[i,f] * V[j,f])) * M[i,j]": lambda M, U, V: M * on(M, dots(U, V)).tanh(),
    "tanh(sum[f](U[i,f] * V[j,f])) * (M[i,j] + N[i,j])": lambda M, N, U, V: (
        (M + N) * on(M + N, dots(U, V)).tanh()
    ),
    "M[i,j] * U[i,f] * V[j,f]": lambda M, U, V: M * on(M, dots(U, V)),
    "2 * M[i,j]": lambda M: 2 * M,
    "M[i,j] + N[i,j]": lambda M, N: M + N,
    "M[i,j] * N[i,j]": lambda M, N: M * N,
    "max(M[i,j], N[i,j])": lambda M, N: M.maximum(N),
    "log(1 + M[i,j])": lambda M: M.log1p(),
    "M[i,j] + (i == j)": lambda M: M + sparse.eye_array(M.shape[0]),
    "M[i,j] if j < i": lambda M: sparse.tril(M, -1),
    "M[i,j] if M[i,j] > 0.9": lambda M: where(M, lambda i, j, m: m > 0.9),
    "M[i,j] if N[i,j]": lambda M, N: M * pattern(N),
    "M[i,j] if N[i,j] else P[i,j]": lambda M, N, P: M * pattern(N) + (P - P * pattern(N)),
    "M[i,j] if M[i,j] == max[k](M[i,k])": lambda M: where(M, lambda i, j, m: m == row_max(M)[i]),
    "M[i,j] if not N[i,j]": lambda M, N: M - M * pattern(N),
    "M[i,j] if u[i] > 0.9 or v[j] > 0.9": lambda M, u, v: where(
        M, lambda i, j, m: (u[i] > 0.9) | (v[j] > 0.9)
    ),
    "M[i,j] / (1 + u[i])": lambda M, u: on(M, lambda i, j, m: m / (1 + u[i])),
    "M[i,j] / (1 + u[j])": lambda M, u: on(M, lambda i, j, m: m / (1 + u[j])),
    "M[i,j] / sum[k](M[i,k])": lambda M: on(M, lambda i, j, m: m / M.sum(1)[i]),
    "M[i,j] / max[k](M[k,j])": lambda M: on(M, lambda i, j, m: m / row_max(M.T)[j]),
    "1 + u[i] + v[j] if M[i,j]": lambda M, u, v: on(M, lambda i, j, m: 1 + u[i] + v[j]),
    "exp(tanh(M[i,j] - u[i])) if M[i,j]": lambda M, u: on(M, lambda i, j, m: np.exp(np.tanh(m - u[i]))),
}
VECTORS = {
    "M[i,k]": lambda M: M.sum(1),
    "M[i,k] * u[k]": lambda M, u: M @ u,
    "M[i,k] * N[i,k]": lambda M, N: (M * N).sum(1),
    "M[i,k] * N[k,l] * u[l]": lambda M, N, u: M @ (N @ u),
    "sum[k](1 if M[i,k])": lambda M: pattern(M).sum(1),
    "sum[k](M[i,k] ** 2) + u[i]": lambda M, u: (M**2).sum(1) + u,
    "max[k](M[i,k])": row_max,
    "max[k](M[i,k] * u[k])": lambda M, u: row_max(M * u),
    "max[k](M[i,k] + N[i,k])": lambda M, N: row_max(M + N),
    "min(9, min[k](M[i,k] if M[i,k]))": lambda M: np.minimum(9, row_min(M)),
    "sum[k](exp(-M[i,k]))": lambda M: M.shape[1] + (-M).expm1().sum(1),
    "sum[k]((M[i,k] - u[i]) ** 2)": lambda M, u: (M**2).sum(1) - 2 * u * M.sum(1) + M.shape[1] * u**2,
    "max[k](M[i,k] + u[i])": lambda M, u: row_max(M) + u,
    "prod[k](1 + tanh(M[i,k]))": lambda M: np.exp(M.tanh().log1p().sum(1)),
    "M[i,i]": lambda M: M.diagonal(),
    "u[i] + v[i]": lambda u, v: u + v,
    "u[i] / (1 + sum[k](v[k]))": lambda u, v: u / (1 + v.sum()),
}
BLOCKS = {
    "M[i,k] * U[k,f]": lambda M, U: M @ U,
    "max[k](M[i,k] * U[k,f])": lambda M, U: np.stack([row_max(M * column) for column in U.T], axis=1),
    "tanh(U[i,f]) * u[i]": lambda U, u: np.tanh(U) * u[:, None],
}
_KINDS = {"[i,j]": MATRICES, "[i]": VECTORS, "[i,f]": BLOCKS}
_KIND_OF = dict.fromkeys("MNP", "[i,j]") | dict.fromkeys("uv", "[i]") | dict.fromkeys("UV", "[i,f]")
_ACCESS = re.compile(r"\b([MNPuvUV])\[([a-z,]+)\]")


@dataclass(frozen=True)
class Statement:
    name: str
    subscripts: str
    form: str
    tensors: dict
    """What each letter of the form stands for."""
    transposed: frozenset

    def __str__(self):
        def access(match):
            letter, loops = match.groups()
            return f"{self.tensors[letter]}[{loops[::-1] if letter in self.transposed else loops}]"

        return f"{self.name}{self.subscripts} = {_ACCESS.sub(access, self.form)}"

    def value(self, known):
        given = {
            x: known[name].T if x in self.transposed else known[name] for x, name in self.tensors.items()
        }
        value = _KINDS[self.subscripts][self.form](**given)
        if sparse.issparse(value):
            value = sparse.csr_array(value)
            value.eliminate_zeros()
        return value


def draw_program(seed):
    """Its statements and its outputs. Each statement reads an earlier one's result."""
    random = Random(seed)
    made = {"[i,j]": ["A", "B"], "[i]": ["x"], "[i,f]": ["X"]}
    statements = []
    count = random.randint(2, 4)
    while len(statements) < count:
        (kind,) = random.choices(list(_KINDS), [6, 3, 1])
        form = random.choice(list(_KINDS[kind]))
        letters = sorted({letter for letter, _ in _ACCESS.findall(form)})
        tensors = {letter: random.choice(made[_KIND_OF[letter]]) for letter in letters}
        if statements and not any(earlier.name in tensors.values() for earlier in statements):
            continue
        transposed = frozenset(letter for letter in letters if letter in "MNP" and random.random() < 0.25)
        statements.append(Statement(f"T{len(statements)}", kind, form, tensors, transposed))
        made[kind].append(statements[-1].name)
    read = {name for statement in statements for name in statement.tensors.values()}
    return statements, [s.name for s in statements if s.name not in read or random.random() < 0.15]
