"""The meaning of a kernel, point by point in plain loops. `None` stands for an absent value."""

import itertools
import math
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import sparse

from autotune.language.expression import (
    COMPARISONS,
    Access,
    Call,
    Guard,
    LoopIndex,
    Number,
    PointsTo,
    Product,
    Reduction,
    Stored,
    Sum,
    Top,
    compared_indices,
)
from autotune.language.index import Index
from autotune.language.operators import OPERATORS, REDUCERS, gives_index
from autotune.language.scatter import with_scatter_spelled_out
from autotune.language.types import TYPES
from autotune.language.views import Pad, Slice

ROUNDING = ("/", "**", "exp", "log", "sqrt", "tanh", "sigmoid", "sin", "cos", "expm1", "log1p", "log2", "erf")
STEPS = ("sign", "floor", "ceil", "round", "%", "//")
UNKNOWN = object()


@dataclass
class Tensor:
    values: np.ndarray
    present: np.ndarray


class BruteForce:
    """`outputs` has a Tensor for each output.

    `fragile` says that the contract leaves open where NaNs, infinities or entries are: an infinity
    was multiplied, which regrouping may turn into a NaN, or a rounded number was close to a threshold.
    """

    def __init__(self, problem, operands):
        self.kernel = kernel = problem.kernel
        self.arithmetic = TYPES[kernel.dtype]
        self.type = self.arithmetic.numpy.type
        self.fragile = self.rounded = False
        self.operands = operands
        with np.errstate(all="ignore"):
            self.tensors = {name: self.loaded(name, operands[name]) for name in kernel.inputs}
            stored = {step.kernel.output.tensor: self.run(step) for step in problem.statements}
        self.outputs = [stored[name] for name in kernel.outputs]

    def loaded(self, name, operand):
        if sparse.issparse(operand):
            entries = operand.tocoo()
            values, present = np.zeros(operand.shape, operand.dtype), np.zeros(operand.shape, bool)
            for *point, value in zip(*entries.coords, entries.data):
                values[tuple(point)] += value
                present[tuple(point)] = True
        else:
            values, present = np.asarray(operand), np.asarray(operand != 0)
        if name not in self.kernel.formats:
            present = np.ones(values.shape, bool)
        values = cast(cast(values, self.kernel.type_of(name).numpy), self.type)
        for view in self.kernel.views.get(name, ()):
            values, present = viewed(values, view), viewed(present, view)
        return Tensor(values, present)

    def run(self, problem):
        self.extents, self.sparse = problem.extents, problem.kernel.formats
        self.reduced, self.backgrounds = {}, {}
        output, right = problem.kernel.output, problem.kernel.right
        if (written := problem.kernel.written[0]).gives_index:
            return self.run_for_index(output, with_scatter_spelled_out(written).right)
        sums = [Reduction("sum", tuple(sorted(loops)), term) for loops, term in problem.kernel.terms.items()]
        memory = self.kernel.type_of(output.tensor)
        counts = problem.kernel.adds and self.type is np.bool_ and memory.kind != "bool"
        whole = Sum((output, *sums) if problem.kernel.adds and not counts else tuple(sums))
        shape = [self.extents[loop] for loop in output.loops]
        values, present = np.zeros(shape, self.type), np.zeros(shape, bool)
        for point in np.ndindex(*shape):
            if (value := self.computed(whole, dict(zip(output.loops, point)))) is not None:
                values[point], present[point] = value, True
        stored = cast(values, memory.numpy)
        if counts:
            stored += cast(np.asarray(self.operands[output.tensor]), memory.numpy)
            present[...] = True
        if memory != self.arithmetic:
            for point in (
                () if problem.kernel.adds or right.free_loops - output.free_loops else np.ndindex(*shape)
            ):
                if reducer := self.over_nothing(right, dict(zip(output.loops, point))):
                    stored[point] = reducer.identity(memory)
            self.rounded |= not np.array_equal(stored, values)
            self.fragile |= self.rounded
        self.tensors[output.tensor] = Tensor(cast(stored, self.type), present)
        return Tensor(stored, present)

    def run_for_index(self, output, right):
        shape = [self.extents[loop] for loop in output.loops]
        values, present = np.zeros(shape, int), np.zeros(shape, bool)
        for point in np.ndindex(*shape):
            node, at = right, dict(zip(output.loops, point))
            while isinstance(node, Guard) and self.holds(node.condition, at):
                node = node.value
            if not isinstance(node, Guard):
                values[point], present[point] = self.first_best(node, at), True
        stored = cast(values, self.kernel.type_of(output.tensor).numpy)
        self.tensors[output.tensor] = Tensor(cast(stored, self.type), present)
        return Tensor(stored, present)

    def first_best(self, node, at):
        if not (points := self.points(node, at)):
            return -1
        found = (self.value(node.body, point) for point in points)
        values = np.array([self.type(0) if value is None else value for value in found])
        self.fragile |= self.rounded
        return points[getattr(np, node.reducer)(values)][node.loops[0]]

    def is_top(self, node, at):
        found = {j: self.value(node.value, at | {node.loop: j}) for j in range(self.extents[node.loop])}
        if found[at[node.loop]] is None:
            return None
        self.fragile |= self.rounded
        keys = [(v != v, 0 if v != v else v.item(), -j) for j, v in found.items() if v is not None]
        return self.type(-at[node.loop] in [key[-1] for key in sorted(keys)[-node.count :]])

    def index_at(self, index, at):
        if lookup := index.lookup:
            return self.operands[lookup.array][tuple(at[loop] for loop in lookup.loops)]
        return index_at(index, at)

    def over_nothing(self, node, at):
        """The reducer, if the node is a min or a max that has no point here."""
        if isinstance(node, Guard):
            return self.holds(node.condition, at) and self.over_nothing(node.value, at)
        if isinstance(node, Reduction) and node.reducer in ("min", "max") and not self.points(node, at):
            return REDUCERS[node.reducer]
        return None

    def points(self, reduction, at):
        ranges, body = [range(self.extents[loop]) for loop in reduction.loops], reduction.body
        points = [at | dict(zip(reduction.loops, point)) for point in itertools.product(*ranges)]
        return [p for p in points if self.holds(body.condition, p)] if isinstance(body, Guard) else points

    def value(self, node, at):
        vanishes = self.background(node) is None and not self.meets_entries(node, at)
        return None if vanishes else self.computed(node, at)

    def background(self, node):
        """What the node is where its sparse operands are absent: a number, None or UNKNOWN."""
        if id(node) not in self.backgrounds:
            self.backgrounds[id(node)] = self.worked_through(node)
        return self.backgrounds[id(node)]

    def worked_through(self, node):
        if isinstance(node, Number):
            return self.number(node.value)
        if isinstance(node, Access):
            return None if node.tensor in self.sparse else UNKNOWN
        if isinstance(node, PointsTo):
            return None
        if isinstance(node, LoopIndex) or compared_indices(node):
            return None if node.free_loops and getattr(node, "operator", "") == "==" else UNKNOWN
        found = [self.background(child) for child in node.children]
        if isinstance(node, Reduction):
            leaves_out = isinstance(node.body, Guard) and node.reducer not in ("sum", "any")
            return None if found[0] is None and not (leaves_out or gives_index(node)) else UNKNOWN
        if isinstance(node, Top):
            return None if found[0] is None else UNKNOWN
        if self.absent_factors(node):
            return None
        if any(each is UNKNOWN for each in found) or (isinstance(node, Sum) and Number(0) in node.terms):
            return UNKNOWN
        numbers = [self.type(0) if each is None else each for each in found]
        if isinstance(node, Guard):
            number = numbers[0] if numbers[1] else UNKNOWN
        elif isinstance(node, Call):
            number = self.type(OPERATORS[node.operator].numpy(*numbers))
        else:
            number = reduce(np.add if isinstance(node, Sum) else np.multiply, numbers)
        return None if number is not UNKNOWN and number == 0 and self.read_loops(node) is not None else number

    def absent_factors(self, node):
        """The children that the node cannot do without, of those whose background is absent."""
        if isinstance(node, Call):
            needed = [node.arguments[number] for number in OPERATORS[node.operator].needs]
        else:
            needed = () if isinstance(node, Sum) else node.children
        return [child for child in needed if self.background(child) is None]

    def read_loops(self, node):
        """Those of the sparse operands that decide whether it has its background. None for a constant."""
        if isinstance(node, Access | Reduction | PointsTo) or compared_indices(node):
            return node.free_loops
        found = [self.read_loops(child) for child in self.absent_factors(node) or node.children]
        found = [loops for loops in found if loops is not None]
        return frozenset().union(*found) if found else None

    def meets_entries(self, node, at):
        if isinstance(node, Access | PointsTo):
            return self.computed(node, at) is not None
        if compared_indices(node):
            return bool(self.computed(node, at))
        if not isinstance(node, Reduction):
            if factors := self.absent_factors(node):
                return all(self.meets_entries(factor, at) for factor in factors)
            return any(self.meets_entries(child, at) for child in node.children)
        if node.reducer in ("sum", "any"):
            return self.computed(node, at) is not None
        if points := self.points(node, at):
            return any(self.meets_entries(node.body, point) for point in points)
        return len(self.read_loops(node.body) - set(node.loops)) < 2

    def computed(self, node, at):
        match node:
            case Number(number):
                return self.number(number)
            case LoopIndex(loop):
                return self.number(at[loop])
            case Access(name, subscripts):
                point = tuple(self.index_at(subscript, at) for subscript in subscripts)
                return self.tensors[name].values[point] if self.tensors[name].present[point] else None
            case Stored(access):
                return None if self.value(access, at) is None else self.number(1)
            case PointsTo(lookup, loop):
                return self.number(1) if self.index_at(Index.of(lookup), at) == at[loop] else None
            case Top():
                return self.is_top(node, at)
            case Reduction("argmin" | "argmax"):
                return self.number(self.first_best(node, at))
            case Sum(terms):
                found = [value for term in terms if (value := self.value(term, at)) is not None]
                return self.combined("+", found) if found else None
            case Product(factors):
                found = [self.value(factor, at) for factor in factors]
                return None if any(value is None for value in found) else self.combined("*", found)
            case Guard(value, condition):
                return self.value(value, at) if self.holds(condition, at) else None
            case Call():
                return self.called(node, at)
            case Reduction():
                key = node, tuple(at[loop] for loop in sorted(node.free_loops))
                if key not in self.reduced:
                    self.reduced[key] = self.reduction(node, at)
                return self.reduced[key]

    def holds(self, condition, at):
        return (value := self.value(condition, at)) is not None and bool(
            self.applied("!=", value, self.type(0))
        )

    def called(self, call, at):
        operator = OPERATORS[call.operator]
        if sides := compared_indices(call):
            return self.type(operator.numpy(*(index_at(side, at) for side in sides)))
        found = [self.value(argument, at) for argument in call.arguments]
        if any(found[number] is None for number in operator.needs):
            return None
        variables = [value for value, node in zip(found, call.arguments) if not isinstance(node, Number)]
        constants = tuple(node.value if isinstance(node, Number) else 0 for node in call.arguments)
        if variables and all(value is None for value in variables) and operator.keeps_zero(constants):
            return None
        return self.applied(call.operator, *(self.type(0) if value is None else value for value in found))

    def reduction(self, node, at):
        reducer, body = REDUCERS[node.reducer], node.body
        found = [self.value(body, point) for point in self.points(node, at)]
        if node.reducer in ("sum", "any") and all(value is None for value in found):
            return None
        self.rounded |= node.reducer == "prod" and not self.arithmetic.exact
        start = self.number(reducer.identity(self.arithmetic))
        return self.combined(reducer.operator, [start, *(self.type(0) if v is None else v for v in found)])

    def combined(self, operator, values):
        return reduce(lambda left, right: self.applied(operator, left, right), values)

    def applied(self, name, *arguments):
        result = self.type(OPERATORS[name].numpy(*arguments))
        if self.arithmetic.exact:
            return result
        infinite = np.isinf([*arguments, result])
        self.fragile |= bool(infinite.any() and (name in ("*", *ROUNDING) or not infinite[:-1].any()))
        self.fragile |= self.arithmetic.kind == "complex" and not np.isfinite(arguments).all()
        if self.rounded and name in (*COMPARISONS, "and", "or", "not", "/", "**", "log", "sqrt"):
            margins = [arguments[0] - arguments[1]] if name in COMPARISONS else arguments
            self.fragile |= bool((np.abs(margins) <= 1e-3 * (1 + abs(arguments[0]))).any())
        self.fragile |= self.rounded and name in (*STEPS, "log1p", "log2")
        self.rounded |= name in ROUNDING or (name == "abs" and np.iscomplexobj(result)) or abs(result) > 2**20
        return result

    def number(self, number):
        if self.arithmetic.kind == "signed" and math.isinf(number):
            return self.type(np.iinfo(self.type).max if number > 0 else np.iinfo(self.type).min)
        return cast(np.asarray(number), self.type)[()]


def index_at(index, at):
    return index.constant + sum(factor * at[loop] for loop, factor in index.terms)


def cast(array, dtype):
    return np.asarray(array if np.dtype(dtype).kind in "cb" else array.real).astype(dtype)


def viewed(array, view):
    if isinstance(view, Slice):
        return array[np.ix_(*(offset + stride * np.arange(size) for offset, size, stride in view.windows))]
    return np.pad(array, view.margins) if isinstance(view, Pad) else array.reshape(view.target)
