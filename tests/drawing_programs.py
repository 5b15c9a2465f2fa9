"""Seeded random programs in the whole language, with awkward data."""

import itertools
import math
import re
from dataclasses import dataclass

import numpy as np
from drawing import draw_format, draw_subscript, draw_views
from scipy import sparse

import autotune
from autotune.language.dimensions import resizable
from autotune.ordering.candidates import pool
from autotune.storage.operands import problem_for

DTYPES = {"f64": 4, "f32": 4, "c128": 1, "c64": 1, "i64": 1, "i32": 2, "bool": 1.5}
MEMORY_TYPES = {
    "float": ["f64", "f32", "f16", "bf16", "i32", "i16", "i8", "u8", "bool"],
    "complex": ["c128", "c64", "f64", "f32", "i8"],
    "integer": ["i64", "i32", "i16", "i8", "u8", "bool"],
    "bool": ["u8", "i8", "f32"],
}
ELEMENTARY = ["exp", "log", "sqrt", "tanh", "sigmoid", "sin", "cos"]
SMALL_ONES = ["log1p", "expm1", "log2", "erf", "sign", "floor", "ceil", "round", "isnan"]
FUNCTIONS = {
    "float": [*ELEMENTARY, "exp", "abs", "abs", "relu", "relu", "relu", "conj", "real", "imag", *SMALL_ONES],
    "complex": [*ELEMENTARY, "abs", *["conj", "real", "imag"] * 3],
    "integer": ["abs", "relu", "relu", "conj", "imag", "sign"],
    "bool": ["abs", "relu"],
}
NUMBERS = {
    "float": ["2", "0.5", "1", "0", "3", "0.1", "inf"],
    "complex": ["2", "0.5", "2j", "1", "0.1"],
    "integer": ["2", "1", "0", "3", "1000003"],
    "bool": ["1", "0"],
}
PARTIAL = re.compile("[/%]")
SMALL = [1, 2, 3, 3, 4, 5, 7, 9, 19]
MOST_POINTS = 1000
MOST_ELEMENTS = 10**6


@dataclass
class Program:
    kernel: autotune.Kernel
    problem: object
    operands: dict
    large: bool
    """Its sizes cross the compiler's thresholds, and are too much for plain loops."""
    changed: list
    """The loops whose extents differ in `resized`."""
    resized: dict
    """Operands of other shapes, or none."""


def draw_program(seed, large=None, drawing=None):
    """A kernel that the language refuses, or that has no order, is drawn again."""
    for attempt in itertools.count():
        random = np.random.default_rng([seed, attempt])
        try:
            if program := (drawing or Drawing)(random, seed % 16 == 15 if large is None else large).program():
                pool(program.kernel, convert=True)
                return program
        except autotune.KernelError:
            assert attempt < 100


class Drawing:
    def __init__(self, random, large):
        self.random, self.large = random, large
        self.dtype = self.weighted(DTYPES)
        self.kind = {"f": "float", "c": "complex", "i": "integer", "b": "bool"}[self.dtype[0]]
        # Long products are where contraction orders and temporaries have a choice.
        self.only_products = self.chance(0.2)
        self.extents = self.drawn_extents()
        self.special = self.pick([[], [], [], [np.nan], [np.nan], [np.inf, -np.inf, np.nan]])
        self.subscripts, self.formats, self.views, self.types, self.stored_shapes = {}, {}, {}, {}, {}
        self.inputs, self.unread, self.used = [], [], set()

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def weighted(self, weights):
        return list(weights)[
            self.random.choice(len(weights), p=np.array([*weights.values()]) / sum(weights.values()))
        ]

    def drawn_extents(self):
        loops = "ijklm"[: self.random.integers(2, 6 if self.only_products else 5)]
        if self.large:
            sizes = [[self.pick([1025, 2100])], [self.pick([65537, 70000])], [1100, 66000]]
            sizes = self.pick(sizes[: 2 + self.only_products])
            sizes += [self.pick([1, 2, 3, 5][: 5 - len(sizes)]) for _ in loops[len(sizes) : 3]]
            return dict(zip(loops, map(int, self.random.permutation(sizes))))
        # Loops of equal extent let a tensor be read again under other names.
        while True:
            sizes = [self.pick(SMALL) for _ in range(self.random.integers(1, 4))]
            extents = {loop: self.pick(sizes) for loop in loops}
            if math.prod(extents.values()) <= MOST_POINTS:
                return extents

    def program(self):
        count = self.pick([1, 1, 1, 2, 2, 3])
        statements = [self.statement(name, name == "Z", 5 if count == 1 else 3) for name in "XYZ"[-count:]]
        names = list("XYZ"[-count:])
        wanted = (
            {"outputs": [n for n in names if n in self.unread or self.chance(0.5)]}
            if self.chance(0.3)
            else {}
        )
        if any(self.too_large(name) for name in self.subscripts):
            return None
        sizes = {loop: extent for loop, extent in self.extents.items() if loop in self.used}
        kernel = autotune.Kernel(
            "; ".join(statements),
            self.formats,
            sizes | self.other_sizes(),
            dtype=self.dtype,
            views=self.views,
            types=self.types,
            **wanted,
        )
        operands = {name: self.operand(kernel, name, self.extents) for name in kernel.inputs}
        try:
            problem = problem_for(kernel, operands)
        except autotune.MisfitError:
            # An output's loop takes all the room that a subscript such as i+1 leaves it, which may clash.
            return None
        if any(format.pads for format in kernel.formats.values()) and (
            self.special or PARTIAL.search(kernel.expr)
        ):
            # Padding is stored zeros, which would make NaNs that a comparison could then turn into numbers.
            return None
        if self.views or self.large or not self.chance(0.4):
            return Program(kernel, problem, operands, self.large, [], {})
        free = resizable(kernel)
        fixed = {extent for variable, extent in problem.extents.items() if variable not in free}
        moved = {
            n: self.pick([n, n + 1, n + 2, max(1, n - 2), 1, 0]) for n in sorted({*sizes.values()} - fixed)
        }
        other = {loop: moved.get(extent, extent) for loop, extent in self.extents.items()}
        resized = {name: self.operand(kernel, name, other) for name in kernel.inputs}
        changed = [loop for loop in sizes if other[loop] != sizes[loop]]
        return Program(kernel, problem, operands, False, changed, resized if changed else {})

    def other_sizes(self):
        return {}

    def too_large(self, name):
        shape = self.shape(name, self.extents)
        fits = self.formats.get(name) in ("csr", "csc", "dcsr", "coo") and name in self.inputs
        return math.prod(shape) > MOST_ELEMENTS and not fits

    def statement(self, name, is_last, most_leaves):
        if self.only_products:
            factors = [self.access() for _ in range(self.random.integers(2, most_leaves + 2))]
            text, loops = (
                " * ".join(text for text, _ in factors),
                set().union(*(loops for _, loops in factors)),
            )
        else:
            text, loops = self.value(self.random.integers(1, most_leaves + 1))
        shuffled = map(str, self.random.permutation(list(self.extents)))
        output = [loop for loop in shuffled if self.chance(0.65 if loop in loops else 0.08)][:3]
        self.used.update(output)
        self.subscripts[name] = [({loop: 1}, 0) for loop in output]
        self.unread.append(name)
        adds = is_last and self.chance(0.12)
        if output and not adds and self.chance(0.4 if is_last else 0.25):
            self.formats[name] = self.format(len(output), output=True)
        if self.chance(0.1):
            self.types[name] = self.pick(MEMORY_TYPES[self.kind])
        subscripts, text = self.assigned(output, text, loops)
        return f"{name}[{','.join(subscripts)}] {'+=' if adds else '='} {text}"

    def assigned(self, output, text, loops):
        return output, text

    def value(self, leaves):
        """Its text, and its free loops."""
        numbers, ordered = self.kind != "bool", self.kind != "complex"
        unary = {"function": 1.5, "reduction": 2, "power": 0.4 * numbers, "negation": 0.2 * numbers}
        if leaves == 1:
            form = self.weighted({"access": 16, "number": 0.7, "index": 0.4, **unary})
        else:
            binary = {"*": 6, "+": 3, "-": 1.5 * numbers, "/": self.kind in ("float", "complex"), "truth": 1}
            binary |= dict.fromkeys(["%", "//"], 0.2 * (numbers and ordered))
            form = self.weighted({**unary, **binary, "guard": 3, "choice": 0.6, "extreme": 1.2 * ordered})
        match form:
            case "access":
                return self.access()
            case "number":
                return self.pick(NUMBERS[self.kind]), set()
            case "index":
                return self.index()
            case "function":
                return self.written(f"{self.pick(FUNCTIONS[self.kind])}({{}})", self.value(leaves))
            case "power":
                exponents = ["2", "2", "3", "0", *["0.5", "-1"] * (self.kind != "integer")]
                return self.written(f"({{}} ** {self.pick(exponents)})", self.value(leaves))
            case "negation":
                return self.written("(-{})", self.value(leaves))
            case "reduction":
                return self.reduction(
                    self.pick(["sum", "sum", "prod", *["min", "max"] * 2 * ordered]), leaves
                )
            case "truth":
                return self.condition(leaves)
        left = self.random.integers(1, leaves)
        if form == "guard":
            return self.written("({} if {})", self.value(left), self.condition(leaves - left))
        if form == "choice":
            return self.written(
                "({} if {} else {})", self.value(left), self.condition(1), self.value(leaves - left)
            )
        template = f"{self.pick(['min', 'max'])}({{}}, {{}})" if form == "extreme" else f"({{}} {form} {{}})"
        return self.written(template, self.value(left), self.value(leaves - left))

    def condition(self, leaves):
        comparison = self.pick(["==", "!="] if self.kind == "complex" else ["<", "<=", ">", ">=", "==", "!="])
        forms = {
            "access": 6 * (leaves == 1),
            "not": 1.5,
            "indices": 2 * (leaves == 1),
            "threshold": 1.5,
            "any": 0.7,
        }
        form = self.weighted(forms | dict.fromkeys(["and", "or", "comparison"], 2 * (leaves > 1)))
        match form:
            case "access":
                return self.access()
            case "not":
                return self.written("(not {})", self.condition(leaves))
            case "indices":
                right = self.pick(["{}", "{}", "{} + 1", "2 * {}"])
                return self.written(f"({{}} {comparison} {right})", self.index(), self.index())
            case "threshold":
                return self.written(
                    f"({{}} {comparison} {self.pick(NUMBERS[self.kind])})", self.value(leaves)
                )
            case "any":
                return self.reduction(self.pick(["any", "all"]), leaves)
        left = self.random.integers(1, leaves)
        part, operator = (self.value, comparison) if form == "comparison" else (self.condition, form)
        return self.written(f"({{}} {operator} {{}})", part(left), part(leaves - left))

    def reduction(self, reducer, leaves):
        text, loops = self.condition(leaves) if reducer in ("any", "all") else self.value(leaves)
        if self.chance(0.35):
            text, loops = self.written("{} if {}", (text, loops), self.condition(1))
        choices = sorted(loops) if loops and self.chance(0.95) else list(self.extents)
        bound = sorted({self.pick(choices) for _ in range(self.pick([1, 1, 1, 2]))})
        self.used.update(bound)
        return f"{reducer}[{','.join(bound)}]({text})", loops - set(bound)

    @staticmethod
    def written(template, *parts):
        return template.format(*(text for text, _ in parts)), set().union(*(loops for _, loops in parts))

    def index(self):
        self.used.add(loop := self.pick(list(self.extents)))
        return loop, {loop}

    def access(self):
        if self.unread and self.chance(0.6):
            name = self.unread.pop()
        elif self.subscripts and self.chance(0.3 if len(self.inputs) < 8 else 1):
            name = self.pick(list(self.subscripts))
            self.unread = [other for other in self.unread if other != name]
        else:
            name = self.new_input()
        subscripts = [self.renamed(subscript) for subscript in self.subscripts[name]]
        texts, loops = zip(*map(self.subscript, subscripts)) if subscripts else ((), ())
        self.used.update(*loops)
        return f"{name}[{','.join(texts)}]", set().union(*loops)

    def subscript(self, subscript):
        terms, constant = subscript
        return "+".join([str(constant), *(f"{n}*{loop}" for loop, n in terms.items())]).replace(
            "+-", "-"
        ), set(terms)

    def renamed(self, subscript):
        terms, constant = subscript
        if list(terms.values()) != [1] or constant or self.chance(0.7):
            return subscript
        return {self.pick([v for v, n in self.extents.items() if n == self.extents[next(iter(terms))]]): 1}, 0

    def new_input(self):
        self.inputs.append(name := "ABCDEFGH"[len(self.inputs)])
        rank = self.weighted({0: 0.3, 1: 3, 2: 5.5, 3: 1.2})
        if self.chance(0.25):
            self.subscripts[name] = [draw_subscript(self.random, self.extents) for _ in range(rank)]
        else:
            self.subscripts[name] = [
                ({str(v): 1}, 0) for v in self.random.permutation(list(self.extents))[:rank]
            ]
        shape = self.shape(name, self.extents)
        if shape and math.prod(shape) < 200 and self.chance(0.06):
            self.views[name], self.stored_shapes[name], _ = draw_views(self.random, shape)
            shape = self.stored_shapes[name]
        if shape and self.chance(0.7 if shape[1:] else 0.35):
            self.formats[name] = self.format(len(shape))
        if self.chance(0.12):
            self.types[name] = self.pick(MEMORY_TYPES[self.kind])
        return name

    def format(self, rank, output=False):
        if self.large or self.chance(0.5):
            return self.pick(
                [["sparse"], ["csr", "csr", "csc", "dcsr", "coo"], ["csf", "coo"]][min(rank, 3) - 1]
            )
        return draw_format(self.random, rank, output).replace("crdWidth = 8", "crdWidth = 16")

    def shape(self, name, extents):
        return self.stored_shapes.get(name) or tuple(
            sum(n * (extents[loop] - 1) for loop, n in terms.items() if n > 0) + constant + 1
            for terms, constant in self.subscripts[name]
        )

    def operand(self, kernel, name, extents):
        """A sparse one has repeated entries, explicit zeros and empty rows."""
        shape, type = self.shape(name, extents), kernel.type_of(name)
        if name not in kernel.formats:
            return np.asarray(self.numbers(shape, type), type.numpy)
        count = int(
            min(math.prod(shape), 20_000) * self.pick([0, 0.1, 0.3, 0.3, 0.6, 1.5]) + self.random.random()
        )
        coordinates = tuple(self.random.integers(extent, size=count) for extent in shape)
        operand = sparse.coo_array((self.numbers((count,), type), coordinates), shape=shape)
        if type.kind == "bool":
            # A user's call would store their sums in a wider type, but these tests run the code as it is.
            operand.sum_duplicates()
        return operand.asformat(self.pick(["csr", "csc", "coo"])) if len(shape) == 2 else operand

    def numbers(self, shape, type):
        if type.kind == "bool":
            return self.random.random(shape) < 0.6
        whole = self.random.integers(0 if type.kind == "unsigned" else -3, 4, shape)
        if type.exact:
            # Large enough for products to wrap.
            return whole * (
                2 ** (4 * type.size) + 1
                if self.kind == "integer" and type.size > 2 and self.chance(0.2)
                else 1
            )
        values = np.array(
            whole + 1j * self.random.integers(-2, 3, shape) if type.kind == "complex" else whole * 1.0
        )
        if self.kind in ("float", "complex"):
            # Whole numbers alone would hide a detour through an integer type.
            values *= self.pick([1, 0.5])
        if self.special and values.size and self.chance(0.5):
            values.flat[self.random.integers(values.size, size=2)] = self.random.choice(self.special, 2)
        return values
