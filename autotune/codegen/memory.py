"""Loads and stores. A vector is cut into pieces of the machine's width, with a partial one at the end."""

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
            raw = self._loaded(raw, self.pointer)
        elif self._lacks_masks:
            half = raw.named(raw.name, lanes=raw.lanes // 2)
            first, last = (self._loaded(half, pointer) for pointer in self._halves.values())
            overlap = raw.lanes - self.count
            own = [*range(half.lanes), *range(half.lanes + overlap, raw.lanes)]
            raw = first.picked(range(raw.lanes), last).picked(own + [raw.lanes] * overlap, raw)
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
        elif self._lacks_masks:
            for start, pointer in self._halves.items():
                half = raw.picked(range(start, start + raw.lanes // 2))
                function.do(f"store {half}, {pointer}, align {self._alignment}")
        else:
            function.call("void", f"llvm.masked.store.{raw.suffix}.p0", raw, self.pointer, self._mask(raw))

    def _loaded(self, like: Value, pointer: Value) -> Value:
        return like.derived(f"load {like.llvm}, {pointer}, align {self._alignment}")

    @property
    def _lacks_masks(self) -> bool:
        """LLVM would then take a masked access lane by lane."""
        return self.buffer.element_bytes < 4 and not self.pointer.function.masks_bytes

    @property
    def _halves(self) -> dict[int, Value]:
        """Where two half vectors start that overlap, so as to cover just these elements."""
        last = self.count - padded(self.count) // 2
        step = f"getelementptr inbounds {element_type(self.buffer)}, {self.pointer}, i64 {last}"
        return {0: self.pointer, last: self.pointer.derived(step)}

    @property
    def _alignment(self) -> int:
        return self.buffer.element_bytes // (2 if self.buffer.type in PART_TYPES else 1)

    def _mask(self, raw: Value) -> Value:
        lanes = raw.parts.lanes
        return constants(raw.function, [n < self.count * lanes // raw.lanes for n in range(lanes)], "bool")
