"""What the MLIR tests share: small operands, and NumPy's answer for them."""

import numpy as np
import pytest
from scipy import sparse

from autotune import ToolError
from autotune.language.expression import Access, Number, Product
from autotune.language.extents import infer_problem
from autotune.language.views import Pad, Slice
from autotune.mlir.tools import find_mlir_opt


def _why_absent():
    try:
        find_mlir_opt().sibling("mlir-translate")
    except ToolError as error:
        return str(error)
    return ""


needs_mlir = pytest.mark.skipif(bool(_why_absent()), reason=_why_absent())


def small_problem(kernel):
    """Unequal extents, so that a transposed subscript shows, unless the kernel needs them equal."""
    windows = {loop: 3 for loop in kernel.variables if loop in "pq"}
    sizes = {loop: 8 + 4 * (number % 3) for number, loop in enumerate(kernel.variables)}
    if len(kernel.accesses) > len(kernel.inputs):
        sizes = dict.fromkeys(sizes, 12)
    return infer_problem(kernel.replace(sizes=sizes | windows), {})


def random_arrays(problem):
    random, kernel, arrays = np.random.default_rng(1), problem.kernel, {}
    for name in kernel.inputs:
        array = np.array(random.uniform(1, 2, problem.shapes[name]), kernel.arithmetic.numpy)
        if format := kernel.formats.get(name):
            array *= random.random(array.shape) < 0.4
            if format.levels[-1].group:
                array[:, ::2] = 0
        arrays[name] = array
    return arrays


def as_operands(kernel, arrays):
    return {name: sparse.coo_array(a) if name in kernel.formats else a for name, a in arrays.items()}


def expected(problem, arrays):
    kernel = problem.kernel
    grid = dict(zip(problem.extents, np.indices(tuple(problem.extents.values()), sparse=True)))
    total = np.zeros(problem.output_shape)
    for term in _multiplied_out(kernel.right):
        value = np.ones([1] * len(grid))
        for factor in term:
            if isinstance(factor, Number):
                value = value * factor.value
            else:
                indices = [sum(grid[v] * n for v, n in s.terms) + s.constant for s in factor.subscripts]
                value = value * _viewed(kernel, factor.tensor, arrays[factor.tensor])[tuple(indices)]
        total += np.einsum(value, range(len(grid)), [list(grid).index(v) for v in kernel.output.loops])
    return total


def _multiplied_out(expression):
    if isinstance(expression, Access | Number):
        return [[expression]]
    if not isinstance(expression, Product):
        return [term for part in expression.terms for term in _multiplied_out(part)]
    terms = [[]]
    for factor in expression.factors:
        terms = [term + more for term in terms for more in _multiplied_out(factor)]
    return terms


def _viewed(kernel, name, array):
    for view in kernel.views.get(name, ()):
        if isinstance(view, Slice):
            array = array[tuple(slice(at, at + size * step, step) for at, size, step in view.windows)]
        else:
            array = np.pad(array, view.margins) if isinstance(view, Pad) else array.reshape(view.target)
    return array
