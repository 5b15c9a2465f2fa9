"""Seeded programs of the kinds that users write, each with its meaning in NumPy, at any size.

A meaning takes the tensors by name. It gives `Rows` for a dense value and `Entries` for a sparse one.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np
from drawing_matrices import pick


class Rows(NamedTuple):
    """A vector as one column, or a block. A row that is not present is zero, and stops a product."""

    values: np.ndarray
    present: np.ndarray


class Entries(NamedTuple):
    shape: tuple
    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    @property
    def keys(self):
        return self.rows.astype(np.int64) * self.shape[1] + self.columns

    @property
    def T(self):
        return Entries(self.shape[::-1], self.columns, self.rows, self.values)

    def where(self, kept):
        return Entries(self.shape, self.rows[kept], self.columns[kept], self.values[kept])

    def having(self, values):
        return self._replace(values=values)

    def merged(self):
        """Sorted, and with the repeats added up."""
        order = np.argsort(self.keys, kind="stable")
        keys, starts = np.unique(self.keys[order], return_index=True)
        values = np.add.reduceat(self.values[order], starts) if len(keys) else self.values
        return Entries(self.shape, *np.divmod(keys, self.shape[1]), values)


def reduced(matrix, terms, operator=np.add, identity=0):
    """Combines the terms, one for each entry, along the matrix's rows."""
    order = np.argsort(matrix.rows, kind="stable")
    rows, starts = np.unique(matrix.rows[order], return_index=True)
    values = np.full((matrix.shape[0], terms.shape[1]), identity, terms.dtype)
    if len(rows):
        values[rows] = operator.reduceat(terms[order], starts)
    return Rows(values, np.bincount(rows, minlength=len(values)) > 0)


def applied(matrix, block):
    matrix = matrix.where(block.present[matrix.columns])
    return reduced(matrix, matrix.values[:, None] * block.values[matrix.columns])


def where_present(values, present):
    return Rows(np.where(present[:, None], values, 0), present)


def added(*matrices):
    return Entries(matrices[0].shape, *map(np.concatenate, list(zip(*matrices))[1:])).merged()


def intersected(left, right, combine=np.multiply):
    _, ours, theirs = np.intersect1d(left.keys, right.keys, assume_unique=True, return_indices=True)
    return left.where(ours).having(combine(left.values[ours], right.values[theirs]))


def multiplied(left, right):
    """SciPy's product would drop the sums that are zero."""
    right = right.where(np.argsort(right.rows, kind="stable"))
    starts = np.searchsorted(right.rows, np.arange(right.shape[0] + 1))
    lengths = np.diff(starts)[left.columns]
    ours = np.repeat(np.arange(len(lengths)), lengths)
    theirs = np.arange(len(ours)) + np.repeat(starts[left.columns] - np.cumsum(lengths) + lengths, lengths)
    shape, values = (left.shape[0], right.shape[1]), left.values[ours] * right.values[theirs]
    return Entries(shape, left.rows[ours], right.columns[theirs], values).merged()


class Loop(NamedTuple):
    name: str
    extent: int

    def __str__(self):
        return self.name


class Term(NamedTuple):
    factors: tuple
    meaning: Callable

    def __str__(self):
        return " * ".join(self.factors)


class Declared(NamedTuple):
    shape: tuple
    is_sparse: bool = False


@dataclass
class Pipeline:
    """It draws the statements, and declares each operand as it is first used."""

    random: np.random.Generator
    extents: tuple
    """Of the long dimensions."""
    widths: tuple
    is_ordered: bool
    """Whether its type has `min` and `<`."""
    rounds: bool
    operands: dict = field(default_factory=dict)
    results: dict = field(default_factory=dict)
    statements: list = field(default_factory=list)
    regroups: bool = False
    """Whether some product has three factors, whose grouping decides between an infinity and a NaN."""
    is_linear: bool = True

    def __post_init__(self):
        self.numbers, self.sparse_factors = count(), 0

    def draw(self, length):
        for _ in range(length - 1):
            self.add(pick(self.random, self.sum_of_terms, self.sum_of_terms, self.sparse_result))
        kinds = (
            [self.sum_of_terms] * 6
            + [self.sparse_result] * 2
            + [self.projection, self.convolution, self.power]
        )
        self.add(pick(self.random, *kinds, *[self.extreme] * self.is_ordered), in_place=self.chance(0.1))

    def add(self, statement, in_place=False):
        self.names, self.sparse_factors = iter("ikmnpqrstuvwabcdefgh"), 0
        name = f"R{len(self.statements)}"
        loops, right, meaning, is_sparse = statement()
        self.results[name] = Declared(tuple(loop.extent for loop in loops), is_sparse)
        output = f"{name}[{','.join(map(str, loops))}]"
        if in_place and loops and not is_sparse:
            self.operands[name] = self.results[name]
            self.statements.append(
                (name, f"{output} += {right}", lambda t: _loaded(t[name].values + meaning(t).values))
            )
        else:
            self.statements.append((name, f"{output} = {right}", meaning))

    @property
    def text(self):
        return "; ".join(text for _, text, _ in self.statements)

    @property
    def is_light(self):
        """Whether its meaning takes only a few passes over the operands."""
        return len(self.operands) <= 4 and [result.is_sparse for result in self.results.values()] == [False]

    def expected(self, operands):
        """Each statement's result, in double precision."""
        tensors = {name: _loaded(operand) for name, operand in operands.items()}
        with np.errstate(all="ignore"):
            for name, _, meaning in self.statements:
                tensors[name] = meaning(tensors)
        return {name: tensors[name] for name in self.results}

    def chance(self, probability):
        return self.random.random() < probability

    def loop(self):
        return Loop(next(self.names), pick(self.random, *self.extents))

    def tensor(self, *loops, is_sparse=False, is_input=False):
        """An earlier result, an operand that is used already, or a new one."""
        wanted = Declared(tuple(loop.extent for loop in loops), is_sparse)
        for known, probability in (({} if is_input else self.results, 0.8), (self.operands, 0.45)):
            if (names := [name for name in known if known[name] == wanted]) and self.chance(probability):
                name = pick(self.random, *names)
                break
        else:
            name = f"{'A' if is_sparse else 'X'}{next(self.numbers)}"
            self.operands[name] = wanted
        return Term((f"{name}[{','.join(map(str, loops))}]",), lambda tensors: tensors[name])

    def access(self, rows, columns, is_input=False):
        self.sparse_factors += 1
        if self.chance(0.75):
            return self.tensor(rows, columns, is_sparse=True, is_input=is_input)
        stored = self.tensor(columns, rows, is_sparse=True, is_input=is_input)
        return Term(stored.factors, lambda t: stored.meaning(t).T)

    def block(self, rows, width):
        if not width or self.chance(0.8):
            return self.tensor(rows, *width)
        stored = self.tensor(*width, rows, is_input=True)
        return Term(stored.factors, lambda t: _loaded(stored.meaning(t).values.T))

    def matrix(self, i, k):
        """A sparse value over these loops."""
        kind = pick(self.random, *["plain"] * 14, "both", "either", "mask", "triangle", "sampled", "abs")
        a = self.access(i, k)
        if kind == "both":
            b = self.access(i, k)
            return Term((*a.factors, *b.factors), lambda t: intersected(a.meaning(t), b.meaning(t)))
        if kind == "either":
            b = self.access(i, k)
            self.regroups = True
            return Term((f"({a} + {b})",), lambda t: added(a.meaning(t), b.meaning(t)))
        if kind == "mask":
            b = self.access(i, k, is_input=True)
            return Term((f"({a} if {b})",), lambda t: intersected(a.meaning(t), b.meaning(t), lambda x, _: x))
        if kind == "triangle":
            return Term((f"({a} if {k} < {i})",), lambda t: (m := a.meaning(t)).where(m.columns < m.rows))
        if kind == "abs" and self.is_ordered:
            return Term((f"abs({a})",), lambda t: (m := a.meaning(t)).having(abs(m.values)))
        if kind == "sampled":
            z = Loop(f"z{i}{k}", pick(self.random, *self.widths))
            u, v = self.tensor(i, z, is_input=True), self.tensor(k, z, is_input=True)

            def sampled(t):
                m = a.meaning(t)
                dots = (u.meaning(t).values[m.rows] * v.meaning(t).values[m.columns]).sum(axis=1)
                return m.having(m.values * dots)

            return Term((*a.factors, *u.factors, *v.factors), sampled)
        return a

    def chain(self, i, width, steps):
        """A dense value over `i` and the `width`, which is one loop or none."""
        if not steps or self.sparse_factors >= 4:
            return self.block(i, width)
        kind = pick(self.random, "product", "product", "product", "scaled", "weighted")
        if kind == "scaled" and steps > 1:
            d, rest = self.tensor(i), self.chain(i, width, steps - 1)

            def scaled(t):
                left, right = d.meaning(t), rest.meaning(t)
                return where_present(left.values * right.values, left.present & right.present)

            return Term((*d.factors, *rest.factors), scaled)
        if kind == "weighted" and steps > 1:
            inner = Loop(f"j{steps}{i}", pick(self.random, *self.widths))
            rest, w = self.chain(i, (inner,), steps - 1), self.tensor(inner, *width, is_input=True)

            def weighted(t):
                left = rest.meaning(t)
                return where_present(np.einsum("ij,jl", left.values, w.meaning(t).values), left.present)

            return Term((*rest.factors, *w.factors), weighted)
        k = self.loop()
        a, rest = self.matrix(i, k), self.chain(k, width, steps - 1)
        return Term((*a.factors, *rest.factors), lambda t: applied(a.meaning(t), rest.meaning(t)))

    def term(self, i, width, steps):
        term = self.chain(i, width, steps)
        self.regroups |= len(term.factors) > 2
        return term

    def width(self):
        return (Loop("j", pick(self.random, *self.widths)),) if self.chance(0.4) else ()

    def sum_of_terms(self):
        i, width = self.loop(), self.width()
        steps = pick(self.random, [1], [1], [2], [2], [3], [1, 1], [1, 1], [1, 0], [2, 1], [1, 1, 1])
        terms = [self.term(i, width, own) for own in steps]
        signs = ["+", *(pick(self.random, "+", "+", "-") for _ in terms[1:])]

        def meaning(t):
            parts = [term.meaning(t) for term in terms]
            total = sum(part.values if sign == "+" else -part.values for sign, part in zip(signs, parts))
            return Rows(total, np.any([part.present for part in parts], axis=0))

        return (i, *width), " ".join(f"{s} {term}" for s, term in zip(signs, terms))[2:], meaning, False

    def power(self):
        """A square matrix, applied several times."""
        first, width, steps = self.loop(), self.width(), pick(self.random, 2, 2, 3)
        loops = [first, *(Loop(next(self.names), first.extent) for _ in range(steps))]
        a, x = self.tensor(*loops[:2], is_sparse=True, is_input=True), self.block(loops[-1], width)
        name = str(a).partition("[")[0]
        self.regroups = True

        def meaning(t):
            return reduce(lambda block, _: applied(a.meaning(t), block), range(steps), x.meaning(t))

        return (
            (first, *width),
            " * ".join([*(f"{name}[{i},{k}]" for i, k in pairwise(loops)), str(x)]),
            meaning,
            False,
        )

    def projection(self):
        i, width, across = self.loop(), self.width(), (Loop("l", pick(self.random, *self.widths)),)
        across = across if width else ()
        left, right = self.block(i, across), self.term(i, width, pick(self.random, 1, 1, 2))
        self.regroups = True

        def meaning(t):
            x, y = left.meaning(t), right.meaning(t)
            both = x.present & y.present
            return _loaded(np.einsum("il,ij->lj", x.values[both], y.values[both]))

        return (*across, *width), f"{left} * {right}", meaning, False

    def extreme(self):
        i, k, width = self.loop(), self.loop(), self.width()
        a, x = self.access(i, k, is_input=True), self.block(k, width)
        mask = self.access(i, k, is_input=True) if self.chance(0.3) else a
        name, operator = pick(self.random, ("min", np.minimum), ("max", np.maximum))
        forms = [(f"{a} + {x}", np.add), (f"{x}", lambda _, x: x)]
        # The zero of a sum could have either sign, so only an input is divided by.
        text, combine = pick(self.random, *forms, *[(f"{x} / {a}", lambda a, x: x / a)] * 2 * self.rounds)
        self.is_linear = False

        def meaning(t):
            m, block = intersected(a.meaning(t), mask.meaning(t), lambda own, _: own), x.meaning(t)
            terms = combine(m.values[:, None], block.values[m.columns])
            terms = np.where(block.present[m.columns, None], terms, 0) if "/" in text else terms
            limits = (np.inf, -np.inf) if self.rounds else (2**63 - 1, -(2**63))
            return reduced(m, terms, operator, limits[name == "max"])

        return (i, *width), f"{name}[{k}]({text} if {a}{f' and {mask}' * (mask is not a)})", meaning, False

    def sparse_result(self):
        i, j, kind = (
            self.loop(),
            self.loop(),
            pick(self.random, "alone", "product", "product", "masked", "scaled"),
        )
        if kind == "alone":
            a, d = self.matrix(i, j), self.tensor(j)
            term = Term((*a.factors, *d.factors), lambda t: _by_columns(a.meaning(t), d.meaning(t)))
        else:
            k = self.loop()
            a, b = self.access(i, k), self.access(k, j)
            if kind == "scaled":
                plain, d = a, self.tensor(k)
                a = Term((*a.factors, *d.factors), lambda t: _by_columns(plain.meaning(t), d.meaning(t)))
            term = product = Term((*a.factors, *b.factors), lambda t: multiplied(a.meaning(t), b.meaning(t)))
            if kind == "masked":
                m = self.access(i, j)
                term = Term(
                    (*m.factors, *product.factors), lambda t: intersected(m.meaning(t), product.meaning(t))
                )
        self.regroups |= len(term.factors) > 2
        return (i, j), str(term), lambda t: term.meaning(t).merged(), True

    def convolution(self):
        stored, k, taps = self.loop(), self.loop(), Loop("p", 3)
        a = self.tensor(stored, k, is_sparse=True, is_input=True)
        w, x = self.tensor(taps, is_input=True), self.tensor(stored, is_input=True)
        j, least = Loop("j", k.extent - 2), pick(self.random, 0, 0, 2)
        self.regroups = True

        def meaning(t):
            sums, weights = applied(a.meaning(t).T, x.meaning(t)), w.meaning(t).values[:, 0]
            shifted = (where_present(weights[p] * sums.values, sums.present).values[p:] for p in range(3))
            return where_present(sum(values[: j.extent] for values in shifted), np.arange(j.extent) >= least)

        text = f"{str(a).replace(f',{k}]', ',j+p]')} * {w} * {x}"
        return (j,), text + f" if j >= {least}" * bool(least), meaning, False


def _by_columns(matrix, scales):
    matrix = matrix.where(scales.present[matrix.columns])
    return matrix.having(matrix.values * scales.values[matrix.columns, 0])


def _loaded(operand):
    wide = np.result_type(operand.dtype, np.int64 if operand.dtype.kind == "i" else float)
    if isinstance(operand, np.ndarray):
        return Rows(operand.astype(wide).reshape(len(operand), -1), np.ones(len(operand), bool))
    return Entries(operand.shape, *operand.coords, operand.data.astype(wide))
