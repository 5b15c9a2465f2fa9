"""Plans the header's function, which runs the object file's phases, and sizes and converts between them."""

from __future__ import annotations

from dataclasses import dataclass, field

from autotune.c_export.forms import Conversion, Form, Struct
from autotune.c_export.signature import Signature
from autotune.c_export.sizes import Size
from autotune.execution.interface import Port
from autotune.frozen import frozen


@frozen
class Held:
    """A struct of the function's own, or one of the caller's."""

    struct: Struct
    pointer: str


@frozen
class Converting:
    conversion: Conversion
    arguments: list[str]
    into: Held


@dataclass
class PhaseCall:
    entry: str
    before: list[Converting] = field(default_factory=list)
    values: list[tuple[str, str, Size]] = field(default_factory=list)
    """The name, type and length of each array of values that it allocates."""
    appended: list[tuple[Held, int]] = field(default_factory=list)
    """Each with the place in the workspace of its last counts."""
    arrays: dict[int, str] = field(default_factory=dict)
    """By their places among the program's buffers, those that become known."""


class Wrapper:
    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        self.own: list[Held] = []
        self.values: dict[str, str] = {}
        """The types of the arrays of values that it allocates."""
        self.conversions: list[Conversion] = []
        self._arrays: dict[str, dict[str, str]] = {}
        self._lengths: dict[str, Size] = {}
        self._guesses = 0
        for name, form in signature.inputs.items():
            self._arrays[name], self._lengths[name] = form.arrays, form
        for port in signature.interface.dense_outputs:
            self._arrays[port.name] = signature.outputs[port.tensor].arrays
        self._built = {port.tensor: port for port in signature.builds}
        self.steps = [self._step(number) for number in range(len(signature.interface.phases))]
        self.after = [
            self._converting(self._built[tensor], Held(struct, signature.pointer(tensor)))
            for tensor, struct in signature.structs.items()
            if not struct.reserve
        ]

    def _step(self, number: int) -> PhaseCall:
        signature = self._signature
        phase, step = signature.interface.phases[number], PhaseCall(signature.helper(f"phase{number}"))
        for port in (port for port in phase.reads if port.name not in self._arrays):
            self._read(port, step)
        for port in phase.builds:
            (self._append if port in signature.appended else self._fill)(port, step)
        known = {name: parts["values"] for name, parts in self._arrays.items() if "values" in parts}
        known |= {f"{name}.{p}": text for name, parts in self._arrays.items() for p, text in parts.items()}
        step.arrays = {n: known[b] for n, b in enumerate(signature.interface.buffers) if b in known}
        return step

    def _read(self, port: Port, step: PhaseCall) -> None:
        built, name = self._built[port.tensor], port.name
        if built.in_order and (built.format, built.type) == (port.format, port.type):
            self._arrays[name], self._lengths[name] = (m[built.name] for m in (self._arrays, self._lengths))
            return
        held = self._held(port, appended=False)
        step.before.append(self._converting(built, held))
        self._hold(name, held)

    def _append(self, port: Port, step: PhaseCall) -> None:
        signature, struct = self._signature, self._signature.structs.get(port.tensor)
        held = (
            Held(struct, signature.pointer(port.tensor))
            if struct and struct.reserve
            else self._held(port, True)
        )
        self._hold(port.name, held)
        self._arrays[port.name]["counts"] = f"{held.pointer}->counts"
        step.appended.append((held, self._guesses))
        self._guesses += 8 * held.struct.counts

    def _fill(self, port: Port, step: PhaseCall) -> None:
        """A result with another tensor's entries, or with every entry, is only an array of values."""
        signature, name, form = self._signature, port.name, self._signature.form(port)
        pattern = port.pattern
        self._lengths[name] = self._lengths[pattern] if pattern else form
        if port.tensor in signature.outputs and port.tensor not in signature.structs:
            values = signature.outputs[port.tensor].arrays["values"]
        else:
            values, length = signature.names.fresh(f"{name}.values"), self._lengths[name]
            self.values[values] = form.types["values"]
            step.values.append(
                (values, form.types["values"], length.value_count if isinstance(length, Form) else length)
            )
        self._arrays[name] = {**(self._arrays[pattern] if pattern else {}), "values": values}

    def _held(self, port: Port, appended: bool) -> Held:
        signature, name = self._signature, port.name
        struct = signature.struct(signature.form(port), f"own_{name}_", appended)
        self.own.append(held := Held(struct, signature.names.fresh(f"{name}.held")))
        return held

    def _hold(self, name: str, held: Held) -> None:
        form = held.struct.form.named(f"{held.pointer}->")
        self._arrays[name], self._lengths[name] = form.arrays, form.lengths(form.prefix)["values"]

    def _converting(self, built: Port, into: Held) -> Converting:
        source = self._signature.form(built)
        self.conversions.append(
            Conversion(self._signature.helper(f"convert_{built.tensor}"), source, into.struct)
        )
        arrays = self._arrays[built.name]
        return Converting(self.conversions[-1], [arrays[part] for part in source.types], into)
