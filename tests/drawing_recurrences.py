"""Random statements that read their own output, each with its meaning in plain Python.

A piece of an expression is its text, and Python that gives its value with 0 for what is absent.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

_DTYPES = {"f64": np.float64, "f32": np.float32, "c128": np.complex128, "i64": np.int64}
_FORMATS = ["csr", "csr", "csr", "csc", "csc", "coo", "dcsr"]


class Piece(NamedTuple):
    text: str
    python: str


@dataclass
class Drawn:
    expr: str
    formats: dict
    dtype: str
    outputs: list
    statements: list
    """Each is its tensor, its loops, and Python for its value and for whether it has an entry."""
    drawing: "Drawing"

    def operands(self, size):
        """With the dense arrays and the patterns that they stand for."""
        return self.drawing.operands(self.formats, size)

    def expected(self, arrays, size):
        """A recurrence is repeated until nothing changes, which takes no knowledge of its order."""
        extents = {loop: self.drawing.width if loop == "c" else size for loop in "ijklc"}
        scope = {"np": np, "n": size, "at": _at, "prod": np.prod, **arrays}
        wide = np.result_type(_DTYPES[self.dtype], np.int64 if self.dtype == "i64" else np.float64)
        for tensor, loops, python, pattern in self.statements:
            shape = [extents[loop] for loop in loops]
            value, entry = (eval(f"lambda {','.join(loops)}: {code}", scope) for code in (python, pattern))
            result = scope[tensor] = np.zeros(shape, wide)
            points = [point for point in np.ndindex(*shape) if entry(*point)]
            scope[f"has_{tensor}"] = np.zeros(shape, bool)
            for _ in range(len(points) + 1):
                before = result.copy()
                for point in points:
                    result[point], scope[f"has_{tensor}"][point] = value(*point), True
                points.reverse()
                if np.array_equal(before, result):
                    break
        return [(scope[name], scope[f"has_{name}"]) for name in self.outputs]


def _at(array, *point):
    return array[point] if all(0 <= index < extent for index, extent in zip(point, array.shape)) else 0


def _joined(form, *pieces, python=None):
    return Piece(form.format(*(p.text for p in pieces)), (python or form).format(*(p.python for p in pieces)))


def _same(text):
    return Piece(text, text)


def _guarded(value, condition):
    return _joined("({} if {})", value, condition, python="({} if {} else 0)")


class Drawing:
    def __init__(self, seed):
        self.random = np.random.default_rng([23, seed])
        self.dtype = self.pick("f64", "f64", "f64", "f64", "f32", "c128", "i64")
        self.width, self.used = self.pick(1, 3, 8, 11), {}
        self.is_real = self.dtype != "c128"

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def chance(self, share):
        return self.random.random() < share

    def read(self, tensor, *subscripts):
        self.used[tensor] = len(subscripts)
        return _same(f"{tensor}[{','.join(subscripts)}]")

    def own(self, tensor, *subscripts):
        listed = ",".join(subscripts)
        return Piece(f"{tensor}[{listed}]", f"at({tensor},{listed})")

    def entry(self, tensor, *subscripts):
        return Piece(self.read(tensor, *subscripts).text, f"has_{tensor}[{','.join(subscripts)}]")

    def earlier(self, loop, than, forward):
        """In one of the ways that people write it."""
        low, high = (loop, than) if forward else (than, loop)
        forms = ["{0} < {1}"] * 6 + ["{1} > {0}", "{0} <= {1} - 1", "not {0} >= {1}", "{0} + 1 < {1}"]
        forms += ["{0} < {1} and {1} - {0} < 4", "{0} <= {1} and {0} != {1}"]
        return _same(self.pick(*forms).format(low, high))

    def function_of(self, value):
        forms = [("{}", "{}")] * 8 + [("conj({})", "np.conj({})")] * (not self.is_real)
        if self.is_real:
            forms += [("abs({})", "abs({})"), ("min({}, 1)", "min({}, 1)")]
        if self.dtype in ("f64", "f32"):
            forms += [("tanh({})", "np.tanh({})")]
        text, python = self.pick(*forms)
        return _joined(text, value, python=python)

    def reduction(self, loop, body, condition, matrix=None):
        """`matrix` is the condition that the body's sparse factor has an entry."""
        over, kind = f"for {loop} in range(n) if {{1}}", self.random.random()
        if kind < 0.12 and self.is_real:
            name = self.pick("min", "max")
            condition = _joined("{} and {}", matrix, condition) if matrix and self.chance(0.7) else condition
            text = f"{name}(0, {name}[{loop}]({{0}} if {{1}}))"
            return _joined(text, body, condition, python=f"{name}([0, *({{0}} {over})])")
        if kind < 0.15 and matrix and self.dtype != "i64":
            condition = _joined("{} and {}", matrix, condition)
            text, python = (
                f"0.25 * prod[{loop}](1 + 0.25 * {{0}} if {{1}})",
                f"0.25 * prod([1 + 0.25 * {{0}} {over}])",
            )
            return _joined(text, body, condition, python=python)
        if kind < 0.18 and self.dtype == "f64":
            text = f"any[{loop}]({{0}} > 0.01 if {{1}})"
            return _joined(text, body, condition, python=f"int(any({{0}} > 0.01 {over}))")
        if matrix and self.chance(0.1):
            condition = _joined("{} and {}", condition, matrix)
        return _joined(f"sum[{loop}]({{0}} if {{1}})", body, condition, python=f"sum({{0}} {over})")

    def row_sum(self, tensor, rest, forward, loop="k", row="i", may_nest=True):
        """Over the earlier rows of the output, whose other subscripts are `rest`."""
        name, subscripts = (
            self.pick("A", "A", "A", "A", "M", "D"),
            self.pick((row, loop), (row, loop), (loop, row)),
        )
        value, matrix = self.function_of(self.own(tensor, loop, *rest)), self.read(name, *subscripts)
        if may_nest and self.chance(0.08):
            value = _joined("({} + {})", value, self.row_sum(tensor, rest, forward, "l", loop, False))
        condition = self.earlier(loop, row, forward)
        if self.dtype == "f64" and self.chance(0.08):
            condition = _joined("{} and {} > 0.1", condition, self.own(tensor, loop, *rest))
        if self.chance(0.08):
            body = _joined("{1} * {0}", _guarded(matrix, condition), value)
            return _joined(f"sum[{loop}]({{}})", body, python=f"sum({{}} for {loop} in range(n))")
        if self.chance(0.1):
            value = _joined("{} * {}", value, self.read("w", self.pick(row, loop)))
        entry = None if name == "D" else self.entry(name, *subscripts)
        return self.reduction(loop, _joined("{} * {}", matrix, value), condition, entry)

    def neighbour(self, tensor, loops, directions):
        """An element that is earlier in the order of `loops`, some steps away."""
        first = self.random.integers(len(loops))
        steps = [0] * first + [self.pick(1, 1, 2)] + [self.pick(-1, 0, 1) for _ in loops[first + 1 :]]
        moved = {
            loop: f"{loop}{-step if forward else step:+d}" if step else loop
            for loop, step, forward in zip(loops, steps, directions)
        }
        value = self.function_of(self.own(tensor, *(moved[loop] for loop in sorted(loops, key="ijc".index))))
        return value if self.dtype == "i64" else _joined("0.25 * {}", value)

    def other_sum(self, rest, forward):
        vector = self.read("X", "k", "c") if rest == ["c"] else self.read("x", "k")
        body = _joined("{} * {}", self.read(self.pick("A", "A", "M"), "i", "k"), vector)
        return self.reduction("k", body, self.earlier("k", "i", not forward))

    def divided(self, value, row="i"):
        if self.dtype == "i64" or self.chance(0.25):
            return value
        diagonal = self.read("A", row, row)
        if self.chance(0.75):
            is_conjugate = not self.is_real and self.chance(0.4)
            return _joined(
                "{} / {}",
                value,
                _joined("conj({})", diagonal, python="np.conj({})") if is_conjugate else diagonal,
            )
        return _joined("{} / {}", value, self.read("d", row))

    def sum_of(self, first, terms):
        for term in terms:
            first = _joined(self.pick("{} - {}", "{} - {}", "{} + {}"), first, term)
        return _joined("({})", first)

    def sweep(self, tensor, rest, start):
        forward, terms = self.chance(0.6), []
        if self.chance(0.85):
            terms += [self.row_sum(tensor, rest, forward) for _ in range(self.pick(1, 1, 1, 1, 2))]
        if not terms or self.chance(0.12):
            terms.append(self.neighbour(tensor, ["i", *rest], [forward, self.chance(0.5)]))
        if self.chance(0.3):
            terms.insert(self.pick(0, 1), self.other_sum(rest, forward))
        value = self.divided(self.sum_of(start, terms))
        if self.chance(0.08):
            value = _joined("{} if {} else {}", value, _same(self.pick("i != 2", "i > 0", "i < 3")), start)
        elif self.chance(0.06):
            value = _guarded(value, _same(self.pick("i != 1", "i > 1")))
        return tensor, ["i", *rest], value, None

    def factorisation(self):
        """Like an incomplete LU or Cholesky, perhaps transposed or from the last row up."""
        forward, is_half = self.chance(0.75), self.chance(0.4)
        a, b = self.pick(("i", "j"), ("i", "j"), ("j", "i"))
        at = lambda row, column: (row, column) if a == "i" else (column, row)  # noqa: E731
        own = lambda row, column: self.own("Y", *at(row, column))  # noqa: E731
        before = "<" if forward else ">"
        if is_half:
            body, condition = (
                _joined("{} * {}", own(a, "k"), self.function_of(own(b, "k"))),
                f"k {before} {b}",
            )
        else:
            first = self.pick(own(a, "k"), own(a, "k"), self.read("M", *at(a, "k")))
            body, condition = _joined("{} * {}", first, own("k", b)), f"k {before} {a} and k {before} {b}"
        terms = [self.reduction("k", body, _same(condition))]
        if self.chance(0.15):
            terms.append(self.neighbour("Y", [a, b], [forward, forward]))
        if self.chance(0.15):
            product = _joined("{} * {}", self.read("M", "i", "k"), self.read("M", "j", "k"))
            terms.append(self.reduction("k", product, _same("k != i")))
        entry = self.pick(("i", "j"), ("i", "j"), ("i", "j"), ("j", "i"))
        value = self.sum_of(self.read("A", *entry), terms)
        if self.dtype != "i64" and self.chance(0.8):
            value = _joined(f"{{}} / ({{}} if {b} {before} {a} else 1)", value, own(b, b))
        if self.chance(0.35):
            squares = _joined("{} * {}", own(a, "k"), self.function_of(own(self.pick(a, a, b), "k")))
            pivot = self.sum_of(
                self.read("A", a, a), [self.reduction("k", squares, _same(f"k {before} {a}"))]
            )
            value = _joined("{} if {} else {}", pivot, _same(self.pick("i == j", "j == i")), value)
        guard = self.entry("A", *entry)
        tests = [f"{b} {before}= {a}"] * is_half + [self.pick("i - j < 3", "i + j != 3")] * self.chance(0.12)
        for test in tests:
            guard = _joined("{} and {}", guard, _same(test))
        return "Y", ["i", "j"], value, guard

    def grid(self):
        loops, directions = self.pick(["i", "j"], ["j", "i"]), [self.chance(0.6), self.chance(0.6)]
        terms = [self.neighbour("Y", loops, directions) for _ in range(self.pick(1, 2, 3))]
        guard = self.entry("M", "i", "j") if self.chance(0.4) else None
        return "Y", ["i", "j"], self.sum_of(self.read("D", "i", "j"), terms), guard

    def program(self):
        kind, statements, formats = self.random.random(), [], {}
        if kind < 0.55:
            rest = ["c"] * self.chance(0.3)
            start = self.read("B", "i", "c") if rest else self.read("b", "i")
            if not rest and self.chance(0.08):
                start = Piece(f"b[{self.read('p', 'i').text}]", "b[p[i]]")
            if self.chance(0.12):
                statements.append(("T", ["i", *rest], _joined("{} * {}", start, self.read("w", "i")), None))
                start = _same(f"T[{','.join(['i', *rest])}]")
            statements.append(self.sweep("Y", rest, start))
            done, column = (_same(f"Y[{','.join([row, *rest])}]") for row in "ik")
            if self.chance(0.2):
                product = _joined("{} * {}", self.read("A", "i", "k"), column)
                python = "{} - sum({} for k in range(n))"
                statements.append(
                    ("Z", ["i", *rest], _joined("{} - {}", start, product, python=python), None)
                )
            elif self.chance(0.2):
                statements.append(self.sweep("Z", rest, done))
        else:
            statements.append(self.factorisation() if kind < 0.92 else self.grid())
            if self.chance(0.2):
                product = _joined("Y[i,j] * {}", self.read("x", "j"))
                statements.append(
                    ("Z", ["i"], _joined("{}", product, python="sum({} for j in range(n))"), None)
                )
            if statements[0][3] and (self.chance(0.85) or "/" in statements[0][2].text):
                formats["Y"] = self.pick(*_FORMATS)
        outputs = [name for name, *_ in statements if name == statements[-1][0] or self.chance(0.5)]
        lines = [
            f"{name}[{','.join(loops)}] = " + (f"({value.text}) if {guard.text}" if guard else value.text)
            for name, loops, value, guard in statements
        ]
        self.used = {
            name: rank for name, rank in self.used.items() if re.search(rf"\b{name}\[", " ".join(lines))
        }
        formats |= {name: self.pick(*_FORMATS) for name in ("A", "M") if name in self.used}
        meanings = [
            (name, loops, value.python, guard.python if guard else "True")
            for name, loops, value, guard in statements
        ]
        return Drawn("; ".join(lines), formats, self.dtype, outputs, meanings, self)

    def values(self, shape, scale=1.0):
        if self.dtype == "i64":
            return self.random.integers(-2, 3, shape)
        parts = self.random.uniform(-scale, scale, (2, *shape))
        return (parts[0] if self.is_real else parts[0] + 1j * parts[1]).astype(_DTYPES[self.dtype])

    def operands(self, formats, size):
        given, arrays = {}, {}
        for name, rank in self.used.items():
            shape = (size, self.width) if name in "BX" else (size,) * rank
            values = self.values(shape, 0.4 / max(1, size) ** 0.5 if name in "AMD" else 1)
            if name == "p":
                values = self.random.integers(max(1, size), size=size)
            elif name == "d":
                values += 2
            elif name in formats:
                distances = np.abs(np.subtract.outer(*[np.arange(size)] * 2))
                near = distances <= self.pick(1, 3, size, size)
                has = near & (self.random.random(shape) < self.pick(0.1, 0.3, 0.7, 4 / max(4, size)))
                if self.chance(0.15):
                    values[...] = values.flat[:1] if size else 0
                values *= has & (self.random.random(shape) < 0.95)
                if name == "A":
                    has[np.diag_indices(size)] = True
                    values[np.diag_indices(size)] += 2
                arrays[f"has_{name}"] = has
                given[name] = self.stored(values, has, formats[name])
            arrays[name] = values
            given.setdefault(name, values)
        return given, arrays

    def stored(self, values, has, format):
        entries = sparse.coo_array((values[has], np.nonzero(has)), has.shape)
        if self.chance(0.15):
            twice = [np.tile(part, 2) for part in entries.coords]
            return sparse.coo_array((np.append(entries.data * 2, -entries.data), tuple(twice)), has.shape)
        return entries.asformat(format.removeprefix("d"))


def draw_recurrence(seed):
    return Drawing(seed).program()
