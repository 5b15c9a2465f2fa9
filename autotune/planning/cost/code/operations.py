"""What one node of the loop IR costs a processor, as amounts of the model's terms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from autotune.codegen.forms import cost
from autotune.loops import ir, traversal
from autotune.system import CACHE_LINE

Tally = Sequence[tuple[str, float]]
_SLOW = ("/", "sqrt")


@dataclass(frozen=True)
class Machine:
    vector_bytes: int

    def vectors(self, type: str, lanes: int) -> int:
        return -(-lanes * ir.element(type).size // self.vector_bytes)

    def access(self, kind: str, buffer: ir.Buffer, lanes: int, multiple: int) -> Tally:
        """A "load" or a "store", at an index that is a multiple of this."""
        if lanes == 1:
            return [(f"scalar {kind}", 1)]
        size = lanes * buffer.element_bytes
        whole, rest = divmod(size, self.vector_bytes)
        pieces, aligned = whole + rest.bit_count(), math.gcd(multiple * buffer.element_bytes, CACHE_LINE)
        straddling = pieces * max(0, min(size, self.vector_bytes) - aligned) / CACHE_LINE
        return [
            (f"vector {kind}", whole),
            (f"partial {kind}", rest.bit_count()),
            (f"split {kind}", straddling),
        ]

    def addition(self, value: ir.Expr, type: str, lanes: int) -> Tally:
        """Of a value to a total. It is free where it fuses with a product."""
        fused = isinstance(value, ir.Binary) and value.op == "*" and ir.element(type).kind == "float"
        return [] if fused else self._arithmetic(type, lanes)

    def operation(self, expr: ir.Expr) -> Tally:
        """Of its outermost node, which is no load."""
        if isinstance(expr, ir.Lanes):
            return [("gathered lane", len(expr.items))] if ir.type_of(expr) != "index" else []
        first = traversal.operands(expr)[-1 if isinstance(expr, ir.Select) else 0]
        type, lanes = ir.type_of(first), ir.lanes_of(expr)
        match expr:
            case ir.Reduce():
                vectors = self.vectors(type, ir.lanes_of(first))
                halvings = math.log2(max(1, ir.lanes_of(first) / vectors))
                return [("lane sum", halvings), ("vector operation", vectors - 1)]
            case ir.Shuffle() | ir.Cast():
                return [("shuffle", self.vectors(ir.type_of(expr), lanes))]
            case ir.Binary(op) | ir.Unary(op) if type not in ("index", "bool"):
                if (kind := cost(expr)) != "light":
                    return [
                        ("library call", lanes)
                        if kind == "scalar"
                        else ("function", self.vectors(type, lanes))
                    ]
                if op in _SLOW:
                    return [("division", self.vectors(type, lanes))]
                if op == "*" and ir.element(type).kind == "complex":
                    return [(term, 3 * amount) for term, amount in self._arithmetic(type, lanes)]
                if op not in ("+", "-", "*"):
                    return [("comparison", self.vectors(type, lanes))]
            case ir.Binary("+" | "-", _, ir.Const()) if type == "index":
                # It becomes part of an address.
                return []
            case ir.Select() if type != "index":
                return [("comparison", self.vectors(type, lanes))]
        return [("index operation", 1)] if type in ("index", "bool") else self._arithmetic(type, lanes)

    def _arithmetic(self, type: str, lanes: int) -> Tally:
        return [("scalar operation", 1) if lanes == 1 else ("vector operation", self.vectors(type, lanes))]
