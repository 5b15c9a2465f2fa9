"""Faults that random kernels found, each cut down to a small case."""

import numpy as np
from running import run_checked
from scipy import sparse

from autotune import Kernel
from autotune.compiler import ir
from autotune.compiler.schedule import Knobs
from autotune.compiler.traversal import renamed
from autotune.ordering import candidate_for


def whole_numbers(*shape):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(float)


def run(kernel, arrays, order, **knobs):
    operands = {name: sparse.coo_array(a) if name in kernel.formats else a for name, a in arrays.items()}
    return run_checked(kernel, operands, candidate_for(kernel, order), Knobs(**knobs))


def test_a_renamed_variable_keeps_its_lanes():
    def body(name):
        return tuple(ir.Let(ir.Var(name, "real", n), ir.Var(name, "real", n)) for n in (4, 2, 1))

    assert renamed(body("b"), {"b": ir.Var("c", "real")}) == body("c")


def test_jamming_around_strips_of_several_widths():
    a, b = whole_numbers(4, 7), whole_numbers(4, 7) + 1
    kernel = Kernel("z[i] = A[i,k] * B[i,k]")
    result = run(kernel, {"A": a, "B": b}, "i,k", jam=("i", 2), vector_bits=256)
    np.testing.assert_array_equal(result, (a * b).sum(axis=1))
