"""Every operator and conversion in every type, against NumPy."""

import platform
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from commandline import autotune as command
from handbuilt import compiled, elementwise
from scipy.sparse import csr_array
from scipy.special import expit

from autotune import load_kernel
from autotune.codegen.cpu import host
from autotune.compiler.schedule import Knobs, Schedule
from autotune.language.operators import OPERATORS
from autotune.language.types import TYPES
from autotune.loops import arithmetic as a
from autotune.loops import ir
from autotune.loops.builder import Builder
from autotune.ordering import Candidate
from autotune.runtime.compiled import CompiledKernel
from autotune.storage.operands import problem_for

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
COMPUTING = [name for name, type in TYPES.items() if not type.is_half]
CPUS = {"host": host()}
if platform.machine() == "x86_64":
    CPUS["sse2"] = replace(host(), name="x86-64", features="", vector_bits=128)


def samples(type, seed=0, count=319):
    """The count is one short of a multiple of every vector's width."""
    rng, element = np.random.default_rng(seed), TYPES[type]
    if element.kind == "complex":
        return (rng.integers(-6, 7, count) / 2 + 1j * rng.integers(-6, 7, count) / 2).astype(element.numpy)
    if element.kind == "float":
        special = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 2, 0.5]
        return rng.choice([*special, *rng.normal(0, 3, 12)], count).astype(element.numpy)
    if element.kind == "bool":
        return rng.random(count) < 0.5
    limits = np.iinfo(element.numpy)
    pool = [limits.min, limits.max, 0, 1, 2, 3, *rng.integers(limits.min, limits.max, 6, element.numpy)]
    return rng.choice(np.array(pool, element.numpy), count)


def assert_identical(found, expected, label=""):
    """Down to the sign of a zero."""
    if expected.dtype.itemsize == 2 and expected.dtype.kind not in "iu":
        found, expected = found.astype("f"), expected.astype("f")
    np.testing.assert_array_equal(found, expected, label)
    if expected.dtype.kind == "f":
        np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]), label)


@pytest.mark.parametrize("type", COMPUTING)
def test_every_operator_agrees_with_numpy(type):
    element, x, y = TYPES[type], samples(type, 1), samples(type, 2)
    rows = [row for row in OPERATORS.values() if element.kind in row.kinds and row.name not in TYPES]
    outputs = [(type, lambda *loads, row=row: a.apply(row.name, *loads[: row.arity])) for row in rows]
    for row, found in zip(rows, elementwise(outputs, [(type, x), (type, y)])):
        kept = y >= 0 if row.name == "**" and element.exact else slice(None)
        expected = row.numpy(*(x[kept], y[kept])[: row.arity]).astype(element.numpy)
        if element.exact or row.name in ("min", "max", "relu"):
            np.testing.assert_array_equal(found[kept], expected, row.name)
        elif element.kind == "float" and row.name in ("+", "*", "/", "sqrt", "abs"):
            assert_identical(found, expected, row.name)
        else:
            tolerance = 64 * np.finfo(element.numpy).eps
            np.testing.assert_allclose(found, expected, rtol=tolerance, err_msg=row.name)


@pytest.mark.parametrize("type", ["f64", "c64", "i32"])
def test_constant_powers(type):
    exponents = [0, 1, 2, 3, 7, 40] if type == "i32" else [0, 1, 2, 3, 7, -1, -2, 0.5, 2.5]
    x = samples(type)
    x = x[x != 0] if type == "c64" else x
    outputs = [(type, lambda x, n=n: a.apply("**", x, a.number(n, type))) for n in exponents]
    for n, found in zip(exponents, elementwise(outputs, [(type, x)])):
        expected = np.power(x, np.full_like(x, n))
        np.testing.assert_allclose(found, expected, rtol={"f64": 1e-14, "c64": 1e-5, "i32": 0}[type])


def test_a_negative_power_of_an_integer_rounds_towards_zero():
    base, exponent = np.array([[1, -1, -1, 2, -3], [-5, -3, -2, -1, -2]], "i")
    (found,) = elementwise([("i32", partial(a.apply, "**"))], [("i32", base), ("i32", exponent)])
    assert found.tolist() == [1, -1, 1, 0, 0]


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("type", ["f64", "f32"])
def test_the_elementary_functions_are_accurate_over_their_whole_range(type, cpu):
    dtype, rng = TYPES[type].numpy, np.random.default_rng(0)
    info = np.finfo(dtype)
    reach = -1.05 * np.log(info.smallest_subnormal)
    any_bits = rng.integers(0, 256, 50_000 * dtype.itemsize, "u1").view(dtype)
    edges = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, info.max, info.tiny, info.smallest_subnormal]
    ranges = [rng.uniform(-end, end, 30_000) for end in (reach, 20, 2, info.tiny)]
    x = np.concatenate([any_bits, edges, *ranges, 1 + rng.normal(0, 1e-4, 1000)], dtype=dtype)
    wide = x.astype(np.longdouble)
    exact = {"exp": np.exp(wide), "log": np.log(wide), "tanh": np.tanh(wide), "sigmoid": expit(wide)}
    exact |= {"expm1": np.expm1(wide), "log1p": np.log1p(wide), "log2": np.log2(wide)}
    outputs = [(type, partial(a.apply, name)) for name in exact]
    for (name, truth), found in zip(exact.items(), elementwise(outputs, [(type, x)], cpu=CPUS[cpu])):
        rounded = truth.astype(dtype)
        ordinary = np.isfinite(rounded) & (truth != 0)
        assert_identical(found[~ordinary], rounded[~ordinary], name)
        errors = abs(found - truth)[ordinary] / np.spacing(abs(rounded[ordinary]))
        assert errors.max() < (1.5 if name in ("exp", "log") else 4), name


@pytest.mark.parametrize("source", TYPES)
def test_conversions_agree_with_astype(source):
    x = samples(source)
    for target, found in zip(TYPES, elementwise([(type, lambda x: x) for type in TYPES], [(source, x)])):
        via = (
            x.real if TYPES[source].kind == "complex" and TYPES[target].kind not in ("complex", "bool") else x
        )
        # NumPy leaves open what an integer type makes of a float that it cannot hold.
        open_ended = not TYPES[source].exact and TYPES[target].kind in ("signed", "unsigned")
        kept = (
            np.isfinite(via) & ((via >= 0) | (TYPES[target].kind == "signed")) if open_ended else slice(None)
        )
        assert_identical(found[kept], via[kept].astype(TYPES[target].numpy), target)


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("half", ["f16", "bf16"])
def test_every_half_converts_exactly_and_ties_round_to_even(half, cpu):
    halves = np.arange(2**16, dtype="u2").view(TYPES[half].numpy)
    (wide,) = elementwise([("f64", lambda x: x)], [(half, halves)], cpu=CPUS[cpu])
    assert_identical(wide, halves.astype("d"))
    middles = np.append((wide[1:] + wide[:-1]) / 2, [65520, 1e300, -1e-300])
    for source in ("f64", "f32"):
        x = middles.astype(TYPES[source].numpy)
        x = np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf), wide], dtype=x.dtype)
        (found,) = elementwise([(half, lambda x: x)], [(source, x)], cpu=CPUS[cpu])
        assert_identical(found, x.astype(halves.dtype))


def test_elementwise_arithmetic_rounds_as_numpy_does():
    x = np.array([0.1, -0.0, 1e200, 1 / 3] * 5)
    outputs = [
        ("f64", lambda x, y: a.add(a.multiply(x, x), y)),
        ("f64", lambda x, y: a.apply("/", a.number(1, "f64"), a.add(x, a.number(0, "f64")))),
    ]
    cancelled, reciprocal = elementwise(outputs, [("f64", x), ("f64", -x * x)])
    assert_identical(cancelled, x * x - x * x)
    assert_identical(reciprocal, 1 / (x + 0.0))


def test_a_real_operand_scales_a_complex_one():
    x, z = samples("i8"), samples("c128")
    outputs = [("c128", lambda x, z: a.multiply(z, a.cast(x, "c128")))]
    np.testing.assert_array_equal(elementwise(outputs, [("i8", x), ("c128", z)])[0], x * z)


@pytest.mark.parametrize("type", COMPUTING)
def test_a_loop_index_is_a_number_in_every_lane(type):
    outputs = [(type, lambda x: a.cast(a.add(a.multiply(x.index, 2**33 + 1), -4 * (2**33 + 1)), type))]
    (found,) = elementwise(outputs, [(type, samples(type))])
    np.testing.assert_array_equal(found, ((np.arange(len(found)) - 4) * (2**33 + 1)).astype(found.dtype))


def test_phases_share_their_extents_and_a_bool_array_serves_as_flags():
    builder = Builder()
    flags, bits = builder.buffer("flags", "bool", "scratch", 64), builder.buffer("bits", "uint64", "output")
    with builder.stage("mark"), builder.loop("i", 1, builder.extent("n"), loop="i") as i:
        builder.store(flags, i, 1)
    builder.phase += 1
    with builder.stage("gather"):
        builder.store(bits, 0, ir.Unary("flags", ir.Load(flags, ir.Const(0))))
        builder.store(bits, 1, builder.extent("n"))
    found = np.zeros(2, "u8")
    compiled(builder.program())(37, flags=np.zeros(64, bool), bits=found)
    assert found.tolist() == [2**37 - 2, 37]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="It reads x86 assembly.")
@pytest.mark.parametrize(("kernel", "aligned"), [("spmm", True), ("add", False)])
def test_vector_code_aligns_the_stack_for_its_spills(kernel, aligned):
    assembly = command("show", kernel, "--cpu", "haswell", "--emit", "asm").stdout
    assert "retq" in assembly and ("andq\t$-64, %rsp" in assembly) == aligned


@pytest.mark.parametrize(("type", "width"), [("i8", 3), ("i8", 31), ("i16", 6), ("i16", 13), ("bool", 24)])
def test_a_partial_vector_of_narrow_elements_touches_only_its_own(type, width):
    kernel = load_kernel("spmm").replace(dtype=type, sizes={"j": width})
    rng, dtype = np.random.default_rng(width), TYPES[type].numpy
    matrix, block = (rng.integers(-1, 2, shape).astype(dtype) for shape in ((5, 3), (3, width)))
    operands = {"A": csr_array(matrix), "B": block}
    schedule = Schedule(Candidate(tuple("ikj")), Knobs.parse(f"tile=j:{width}"))
    fenced = np.ones((7, width), dtype)
    CompiledKernel(problem_for(kernel, operands), schedule)(**operands, out=fenced[1:-1])
    np.testing.assert_array_equal(fenced, np.pad(matrix @ block, ((1, 1), (0, 0)), constant_values=1))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="It reads x86 assembly.")
def test_without_masks_for_bytes_a_partial_vector_is_not_filled_lane_by_lane():
    options = "--dtype", "i8", "--size", "j=31", "--order", "i,k,j", "--knob", "tile=j:31", "--cpu", "haswell"
    assembly = command("show", "spmm", *options, "--asm").stdout
    assert "vpmullw" in assembly or "vpmaddubsw" in assembly
    assert "vpinsrb" not in assembly and "vpextrb" not in assembly
