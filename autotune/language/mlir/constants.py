"""Finds the number that a scalar, or every element of a tensor, is known to hold."""

import math
import re
import struct

from autotune.language.mlir.generic import inputs_and_outputs
from autotune.language.mlir.operations import Operation
from autotune.language.mlir.syntax import split, words


def constant_of(producer: Operation | None) -> float | None:
    """The value of an `arith.constant` that is one number, or one number repeated."""
    if producer is None or producer.name != "arith.constant":
        return None
    literal = producer.attributes.get("value", producer.items)
    text = "".join(words(split(literal, ":")[0])).removeprefix("dense") if literal else ""
    if re.fullmatch(r"0x[0-9A-Fa-f]{1,16}", text):
        bits = int(text, 16)
        if "".join(words(literal)).endswith("f32"):
            return float(struct.unpack("<f", bits.to_bytes(8, "little")[:4])[0])
        return float(struct.unpack("<d", bits.to_bytes(8, "little"))[0])
    return float(text) if re.fullmatch(r"-?[0-9]+(\.[0-9]*([eE][-+]?[0-9]+)?)?", text) else None


def filled_with(producer: Operation | None) -> float | None:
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


def yielded_constant(operation: Operation) -> float | None:
    last = operation.body[-1] if operation.body else None
    return constant_of(last.producer(last.operands[0])) if last and last.operands else None


def is_fill(operation: Operation) -> bool:
    """A `linalg.fill`, or the generic that it becomes."""
    if operation.name != "linalg.generic":
        return operation.name == "linalg.fill"
    inputs, _ = inputs_and_outputs(operation)
    steps = [inner for inner in operation.body if inner.name != "arith.constant"]
    if len(steps) != 2 or len(inputs) > 1 or any(len(type) > 1 for _, type in inputs):
        return False
    first_argument = [word for word in words(steps[0].items) if word[0] == "%"][:1]
    return steps[1].operands == first_argument if inputs else yielded_constant(operation) is not None
