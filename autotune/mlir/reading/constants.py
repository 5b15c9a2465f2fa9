"""Finds the number that a scalar, or every element of a tensor, is known to hold."""

import math
import re
from collections.abc import Sequence

import numpy as np

from autotune.language.types import TYPES, ElementType
from autotune.mlir.reading.generic import inputs_and_outputs
from autotune.mlir.reading.operations import Operation
from autotune.mlir.reading.syntax import Item, inside, split, words
from autotune.mlir.reading.types import element_of, kind_of

CONSTANTS = ("arith.constant", "complex.constant")
Constant = int | float | complex


def constant_of(producer: Operation | None) -> Constant | None:
    """The value of a constant that is one number, or one number repeated."""
    if producer is None or producer.name not in CONSTANTS:
        return None
    literal = next(iter(split(producer.attributes.get("value", producer.items), ":")), [])
    type = element_of(split(producer.signature, "->")[-1]) if producer.signature else "bool"
    if len(literal) == 2 and literal[0] == "dense":
        literal = list(inside(literal[1], "<") or ())
    if type is None or not literal:
        return None
    if kind_of(type) != "complex":
        return _number(literal, type)
    halves = split(inside(literal[0], "[") or inside(literal[0], "(") or ())
    match [_number(split(half, ":")[0], "f32" if type == "c64" else "f64") for half in halves if half]:
        case [float(real), float(imaginary)]:
            return complex(real, imaginary) if imaginary else real
    return None


def rounded(number: Constant, type: str, dtype: ElementType) -> Constant:
    """As its own type holds it. The kernel itself rounds a constant to `dtype`."""
    if type == "index" or TYPES[type].exact or dtype.exact or TYPES[type].real.size >= dtype.real.size:
        return number
    with np.errstate(over="ignore"):
        held = complex(np.array(number, TYPES[type].numpy).astype(complex))
    return held if held.imag else held.real


def _number(literal: Sequence[Item], type: str) -> int | float | None:
    text = "".join(words(literal))
    text = {"true": "1", "false": "0"}.get(text, text)
    element = TYPES["i64" if type == "index" else type]
    if element.exact:
        if not re.fullmatch(r"-?(0x[0-9A-Fa-f]{1,16}|[0-9]{1,20})", text):
            return None
        whole, half = int(text, 16 if "x" in text else 10), 2 ** (8 * element.size - 1)
        # MLIR's integers have no sign, so 255 : i8 is -1.
        return whole & 1 if type == "bool" else (whole + half) % (2 * half) - half
    if re.fullmatch(r"0x[0-9A-Fa-f]{1,16}", text):
        return float(np.frombuffer(int(text, 16).to_bytes(8, "little"), element.numpy)[0])
    return float(text) if re.fullmatch(r"-?[0-9]+(\.[0-9]*([eE][-+]?[0-9]+)?)?", text) else None


def filled_with(producer: Operation | None) -> Constant | None:
    """What a constant or a fill puts in a tensor, or NaN if that is not one known number."""
    if producer is None or not (is_fill(producer) or producer.name in ("arith.constant", "tensor.splat")):
        return None
    if producer.name == "arith.constant":
        value = constant_of(producer)
    elif producer.name == "tensor.splat":
        value = constant_of(producer.producer("".join(producer.operands[:1])))
    elif inputs := inputs_and_outputs(producer)[0]:
        value = constant_of(producer.producer(inputs[0][0]))
    else:
        value = yielded_constant(producer)
    return math.nan if value is None else value


def yielded_constant(operation: Operation) -> Constant | None:
    last = operation.body[-1] if operation.body else None
    return constant_of(last.producer(last.operands[0])) if last and last.operands else None


def is_fill(operation: Operation) -> bool:
    """A `linalg.fill`, or the generic that it becomes."""
    if operation.name != "linalg.generic":
        return operation.name == "linalg.fill"
    inputs, _ = inputs_and_outputs(operation)
    steps = [inner for inner in operation.body if inner.name not in CONSTANTS]
    if (
        len(steps) != 2
        or len(inputs) > 1
        or any(len(type) > 1 and type[0] != "complex" for _, type in inputs)
    ):
        return False
    first_argument = [word for word in words(steps[0].items) if word[0] == "%"][:1]
    return steps[1].operands == first_argument if inputs else yielded_constant(operation) is not None
