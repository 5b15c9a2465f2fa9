"""Loads and stores. A vector is cut into pieces of the machine's width, with a masked one at the end."""

from __future__ import annotations

from autotune.codegen.casts import cast
from autotune.codegen.values import PART_TYPES, Value, constants, llvm_type
from autotune.frozen import frozen
from autotune.loops.ir import Buffer


def stored_type(buffer: Buffer) -> str:
    """A bool is a byte in memory, and an index is as wide as its array says."""
    return f"i{8 * buffer.element_bytes}" if buffer.type in ("bool", "index") else buffer.type


def element_type(buffer: Buffer) -> str:
    """For address arithmetic. An array of two floats, unlike a vector, needs no more alignment than one."""
    if buffer.type in PART_TYPES:
        return f"[2 x {llvm_type(PART_TYPES[buffer.type])}]"
    return llvm_type(stored_type(buffer))


def padded(lanes: int) -> int:
    """The width of the machine vector that holds this many lanes."""
    return 1 << (lanes - 1).bit_length()


@frozen
class Place:
    """The neighbouring elements of a buffer that one machine value is loaded from or stored to."""

    buffer: Buffer
    pointer: Value
    count: int

    def load(self) -> Value:
        function, type = self.pointer.function, self.buffer.type
        raw = self.pointer.named("zeroinitializer", stored_type(self.buffer), padded(self.count))
        if raw.lanes == self.count:
            raw = raw.derived(f"load {raw.llvm}, {self.pointer}, align {self._alignment}")
        else:
            intrinsic = f"llvm.masked.load.{raw.suffix}.p0"
            raw = raw.named(function.call(raw.llvm, intrinsic, self.pointer, self._mask(raw), raw))
        if type == "index" and self.buffer.element_bytes < 8:
            return raw.converted("zext", type)
        return cast(raw, type)

    @property
    def bytes(self) -> int:
        return padded(self.count) * self.buffer.element_bytes

    def store(self, value: Value, nontemporal: bool = False) -> None:
        """A `nontemporal` store needs an address that is a multiple of its size."""
        function = self.pointer.function
        raw = cast(cast(value, self.buffer.type), stored_type(self.buffer))
        if raw.lanes == self.count:
            manner = f"{self.bytes}, !nontemporal !{{i32 1}}" if nontemporal else self._alignment
            function.do(f"store {raw}, {self.pointer}, align {manner}")
        else:
            function.call("void", f"llvm.masked.store.{raw.suffix}.p0", raw, self.pointer, self._mask(raw))

    @property
    def _alignment(self) -> int:
        return self.buffer.element_bytes // (2 if self.buffer.type in PART_TYPES else 1)

    def _mask(self, raw: Value) -> Value:
        lanes = raw.parts.lanes
        return constants(raw.function, [n < self.count * lanes // raw.lanes for n in range(lanes)], "bool")
