"""Random programs on edge lists and sparse matrices, at sizes that plain loops would not finish.

Each statement comes with its meaning in NumPy and SciPy.
"""

from dataclasses import dataclass

import numpy as np
from drawing_matrices import pick
from scipy import sparse

ENDS = {"src": "sources", "dst": "targets"}
SCATTERS = {"max": (np.maximum, -np.inf), "min": (np.minimum, np.inf), "sum": (np.add, 0)}


@dataclass(frozen=True)
class Tensor:
    name: str
    sets: tuple[str, ...]
    """What each dimension counts."""
    is_sparse: bool = False
    is_exact: bool = True
    """Whether no order of its sums rounds, so that it can be ranked."""


def scattered(reducer, indices, values, extent):
    ufunc, start = SCATTERS[reducer]
    out = np.full((extent, *values.shape[1:]), start, float)
    ufunc.at(out, indices, values)
    return out


def ranks_in_rows(matrix):
    """The entries, and each one's place in its row by falling value. The lower column wins a tie."""
    entries = matrix.tocoo()
    order = np.lexsort((entries.col, -entries.data, entries.row))
    row, col, data = entries.row[order], entries.col[order], entries.data[order]
    return row, col, data, np.arange(len(row)) - np.searchsorted(row, row)


def largest_in_rows(matrix, count):
    row, col, data, ranks = ranks_in_rows(matrix)
    return sparse.csr_array((data * (ranks < count), (row, col)), matrix.shape)


def argmax_of_rows(matrix, of_nothing):
    row, col, _, ranks = ranks_in_rows(matrix)
    found = np.full(matrix.shape[0], of_nothing)
    found[row[ranks == 0]] = col[ranks == 0]
    return found


class EdgeProgram:
    """A sparse tensor's values are all positive, so its entries are its nonzeros."""

    def __init__(self, random, extents):
        self.random, self.extents = random, extents
        self.inputs, self.index_arrays, self.results, self.read = [], {}, [], set()
        self.statements, self.meanings, self.is_ranked = [], [], False
        on_edges = [self.message, self.score, self.aggregate, self.aggregate, self.attention, self.project]
        on_matrices = [self.rows, self.groups, self.adjacency, self.assembly, self.entries_at, self.spmm]
        on_matrices += [self.ranked, self.ranked, self.argmax]
        kinds = pick(random, on_edges, on_matrices, on_edges + on_matrices)
        for _ in range(pick(random, 1, 1, 1, 2, 2, 3)):
            pick(random, *kinds)()
        self.text = "; ".join(self.statements)
        self.outputs = [result for result in self.results if result.name not in self.read]

    def expected(self, operands):
        known = {name: x if name in self.index_arrays else x.astype(float) for name, x in operands.items()}
        for result, meaning in zip(self.results, self.meanings):
            known[result.name] = meaning(known)
        return [known[output.name] for output in self.outputs]

    def tensor(self, *sets, is_sparse=False, exact=False):
        """Most often an earlier result, if one fits."""
        fitting = [t for t in self.results if (t.sets, t.is_sparse) == (sets, is_sparse)]
        fitting = [t for t in fitting if (t.is_exact or not exact) and not t.name.startswith("a")]
        if fitting and self.random.random() < 0.85:
            self.read.add(fitting[-1].name)
            return fitting[-1]
        self.inputs.append(Tensor(f"{'A' if is_sparse else 'X'}{len(self.inputs)}", sets, is_sparse))
        return self.inputs[-1]

    def end(self, array=None):
        """An index array of the edges, and the set that it points into."""
        array = array or pick(self.random, *ENDS)
        self.index_arrays[array] = ("edges",), ENDS[array]
        return array, ENDS[array]

    def nodes(self):
        return pick(self.random, *ENDS.values())

    def assign(self, subscripts, right, meaning, sets, sources, is_sparse=False, stem="R"):
        is_exact = all(t.is_exact for t in sources) and "exp" not in right and len(self.results) < 2
        self.results.append(result := Tensor(f"{stem}{len(self.results)}", sets, is_sparse, is_exact))
        self.statements.append(f"{result.name}[{subscripts}] = {right}")
        self.meanings.append(meaning)
        return result

    def row_of_edge(self):
        """Its text, its meaning, and the tensor."""
        if self.random.random() < 0.3:
            own = self.tensor("edges", "width")
            return f"{own.name}[e,j]", lambda v: v[own.name], own
        array, nodes = self.end()
        x = self.tensor(nodes, "width")
        return f"{x.name}[{array}[e],j]", lambda v: v[x.name][v[array]], x

    def term(self):
        text, first, x = self.row_of_edge()
        kind = pick(self.random, "plain", "weighted", "*", "-", "relu")
        if kind == "plain":
            return text, first, [x]
        if kind == "weighted":
            w = self.tensor("edges")
            return f"{w.name}[e] * {text}", lambda v: v[w.name][:, None] * first(v), [x, w]
        other, second, y = self.row_of_edge()
        return {
            "*": (f"{text} * {other}", lambda v: first(v) * second(v), [x, y]),
            "-": (f"{text} - {other}", lambda v: first(v) - second(v), [x, y]),
            "relu": (f"relu({text} + {other})", lambda v: np.maximum(first(v) + second(v), 0), [x, y]),
        }[kind]

    def message(self):
        text, term, sources = self.term()
        self.assign("e,j", text, term, ("edges", "width"), sources)

    def score(self):
        text, term, sources = self.term()
        return self.assign("e", f"sum[j]({text})", lambda v: term(v).sum(1), ("edges",), sources)

    def aggregate(self):
        (text, term, sources), (array, nodes) = self.term(), self.end()
        reducer, bound = pick(self.random, ("sum", None), ("sum", None), ("max", -2), ("min", 2))

        def meaning(v):
            met = scattered(reducer, v[array], term(v), self.extents[nodes])
            return met if bound is None else SCATTERS[reducer][0](met, bound)

        right = text if bound is None else f"{reducer}({reducer}[e]({text}), {bound})"
        self.assign(f"{array}[e],j", right, meaning, (nodes, "width"), sources)

    def attention(self):
        s, (dst, nodes) = self.tensor("edges") if self.random.random() < 0.3 else self.score(), self.end()
        at = f"{dst}[e]"

        def met(reducer, values):
            return lambda v: scattered(reducer, v[dst], values(v), self.extents[nodes])

        m = self.assign(at, f"max[e]({s.name}[e])", met("max", lambda v: v[s.name]), (), [s]).name
        shifted = f"exp({s.name}[e] - {m}[{at}])"
        e = self.assign("e", shifted, lambda v: np.exp(v[s.name] - v[m][v[dst]]), (), [s])
        z = self.assign(at, f"{e.name}[e]", met("sum", lambda v: v[e.name]), (), [e]).name
        text, row, x = self.row_of_edge()
        mixed = met("sum", lambda v: (v[e.name] / v[z][v[dst]])[:, None] * row(v))
        self.assign(f"{at},j", f"{e.name}[e] * {text} / {z}[{at}]", mixed, (nodes, "width"), [e, x])
        self.read |= {s.name, m, e.name, z}

    def project(self):
        x, w = self.tensor(nodes := self.nodes(), "width"), self.tensor("width", "width")
        right = f"{x.name}[i,l] * {w.name}[l,j]"
        self.assign("i,j", right, lambda v: v[x.name] @ v[w.name], (nodes, "width"), [x, w])
        self.aggregate()

    def rows(self):
        (array, nodes), other = self.end(), self.nodes()
        if self.random.random() < 0.25:
            a = self.tensor(other, nodes, is_sparse=True)
            right = f"{a.name}[k,{array}[e]]"
            self.assign("k,e", right, lambda v: v[a.name][:, v[array]], (other, "edges"), [a], True)
            return
        a, scale = self.tensor(nodes, other, is_sparse=True), pick(self.random, 1, 1, 2)
        right = f"{a.name}[{array}[e],k]" + " * 2" * (scale - 1)
        self.assign("e,k", right, lambda v: v[a.name][v[array]] * scale, ("edges", other), [a], True)

    def groups(self):
        (array, nodes), other = self.end(), self.nodes()
        a = self.tensor("edges", other, is_sparse=True)

        def meaning(v):
            count = self.extents["edges"]
            members = np.ones(count), (v[array].astype(int), np.arange(count))
            return sparse.csr_array(members, (self.extents[nodes], count)) @ v[a.name]

        self.assign(f"{array}[e],k", f"{a.name}[e,k]", meaning, (nodes, other), [a], True)

    def matrix_of(self, sets, values, *places):
        values, *places = (np.ravel(part) for part in np.broadcast_arrays(values, *places))
        return sparse.csr_array((values, np.array(places, int)), [self.extents[name] for name in sets])

    def adjacency(self):
        w, sets = self.tensor("edges"), (self.end("dst")[1], self.end("src")[1])

        def meaning(v):
            return self.matrix_of(sets, abs(v[w.name]) + 1, v["dst"], v["src"])

        self.assign("dst[e],src[e]", f"abs({w.name}[e]) + 1", meaning, sets, [w], True)

    def assembly(self):
        k, sets = self.tensor("elements", "corners", "corners"), ("targets", "targets")
        self.index_arrays["dof"] = ("elements", "corners"), "targets"

        def meaning(v):
            return self.matrix_of(sets, abs(v[k.name]) + 1, v["dof"][:, :, None], v["dof"][:, None, :])

        self.assign("dof[c,a],dof[c,b]", f"abs({k.name}[c,a,b]) + 1", meaning, sets, [k], True)

    def entries_at(self):
        a = self.tensor(self.end("dst")[1], self.end("src")[1], is_sparse=True)

        def meaning(v):
            return v[a.name][v["dst"].astype(int), v["src"].astype(int)]

        self.assign("e", f"{a.name}[dst[e],src[e]]", meaning, ("edges",), [a])

    def spmm(self):
        (array, nodes), other = self.end(), self.nodes()
        a, x = self.tensor(nodes, other, is_sparse=True), self.tensor(other, "width")
        right = f"{a.name}[{array}[e],k] * {x.name}[k,j]"
        self.assign("e,j", right, lambda v: (v[a.name] @ v[x.name])[v[array]], ("edges", "width"), [a, x])

    def rankable(self):
        self.is_ranked, sets = True, (self.nodes(), self.nodes())
        a = self.tensor(*sets, is_sparse=True, exact=True)
        if a in self.inputs and len(self.results) < 2 and self.random.random() < 0.6:
            self.inputs.append(b := Tensor(f"A{len(self.inputs)}", (sets[1], sets[1]), True))
            name, right = a.name, f"{a.name}[i,l] * {b.name}[l,k]"
            a = self.assign("i,k", right, lambda v: v[name] @ v[b.name], sets, [a], True)
            self.read.add(a.name)
        return a

    def ranked(self):
        a, count = self.rankable(), pick(self.random, 0, 1, 2, 3, 10, 17, 40)
        entry = f"{a.name}[i,k]"

        def meaning(v):
            kept = largest_in_rows(v[a.name], count) if count else v[a.name] * (v[a.name] > 1)
            kept.eliminate_zeros()
            return kept

        right = f"{entry} if top[k]({entry}, {count})" if count else f"{entry} if {entry} > 1"
        self.assign("i,k", right, meaning, a.sets, [a], True)

    def argmax(self):
        a, guarded = self.rankable(), pick(self.random, 0, 1)
        right = f"argmax[k]({a.name}[i,k]" + f" if {a.name}[i,k]" * guarded + ")"
        self.assign("i", right, lambda v: argmax_of_rows(v[a.name], -guarded), a.sets[:1], [a], stem="a")


def draw_indices(random, shape, extent):
    """The last coordinate is among them, so that every rule gives a scatter the same extent."""
    count = int(np.prod(shape))
    indices = pick(
        random,
        lambda: random.integers(extent, size=count),
        lambda: np.sort(random.integers(extent, size=count)),
        lambda: (extent * random.random(count) ** 3).astype(int),
        lambda: np.resize(random.permutation(extent), count),
    )()
    indices[pick(random, -1, random.integers(count))] = extent - 1
    types = [t for t in ("i8", "i8", "i8", "i4", "i4", "u4", "u2", "i1") if extent <= np.iinfo(t).max]
    return indices.reshape(shape).astype(pick(random, *types))


def draw_matrix(random, shape):
    """Quarters, in rows of which many are empty and a few long."""
    count = int(pick(random, 0.3, 2, 5) * min(shape) ** 0.5 * max(shape) ** 0.5)
    row = (shape[0] * random.random(count) ** pick(random, 1, 1.5)).astype(int)
    matrix = sparse.csr_array((np.ones(count), (row, random.integers(shape[1], size=count))), shape)
    matrix.data = random.integers(1, 9, matrix.nnz) / 4
    return matrix
