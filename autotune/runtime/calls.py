"""Calls of compiled code in which some operands are bound, and the rest are passed each time."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from autotune import pickles
from autotune.errors import DataError, located, suggestion
from autotune.execution.binding import Binding, ReusableBuffers
from autotune.execution.bound import Bound
from autotune.execution.executable import Executable
from autotune.language.extents import Problem
from autotune.memory import keep_scratch
from autotune.runtime.code import Code
from autotune.runtime.outs import (
    announce_writes,
    by_output,
    checked_outs,
    with_own,
    written_by,
    written_in_place,
)
from autotune.storage.borrowed import BorrowedArray, BorrowedTensor, borrowed, may_move
from autotune.storage.checking import numeric_array, shape_of
from autotune.storage.foreign import adopted, is_sparse
from autotune.storage.held import HeldTensor
from autotune.storage.index_arrays import IndexArray
from autotune.storage.operands import require_names
from autotune.storage.packed import Packed
from autotune.storage.tensor_memory import active_tracer, is_tensor


class CallState(NamedTuple):
    """What a finished call leaves for the next. Calls that overlap in time each take their own."""

    binding: Binding
    held_forms: list[Packed]
    """Of the bound sparse operands. They follow new values for as long as they are kept."""


class BoundCall:
    """A compiled kernel with some of its operands bound. The others are passed, by name, in each call.

    With all of them bound, each call overwrites the result of the one before. Otherwise it gives a new one.
    """

    def __init__(self, code: Code, bound: Mapping[str, Any], out: Any = None) -> None:
        require_names(code.problem.kernel, bound, complete=False)
        self.code, self._out = code.for_binding(bound), out
        self._kernel = kernel = self.code.problem.kernel
        self._bound = {name: self._kept(name, operand) for name, operand in bound.items()}
        self._borrowed = self._borrow()
        self._held = {
            name: operand for name, operand in self._bound.items() if isinstance(operand, HeldTensor)
        }
        self._free = tuple(name for name in kernel.inputs if name not in bound)
        self._takes_out = "out" not in kernel.inputs
        self._states: list[CallState] = []
        self._whole: Bound | None = None
        self._repackings = self._repackings_now()
        if not self._free:
            self._bind_whole()
        elif bound:
            code.problem.resized({name: shape_of(operand) for name, operand in self._bound.items()})

    def __call__(self, /, *unnamed: Any, **operands: Any) -> Any:
        if self._whole is not None and not operands and not unnamed:
            return self._whole()
        if unnamed:
            raise by_name(self._free)
        out = operands.pop("out", self._out) if self._takes_out else None
        states = self._states
        try:
            state = states.pop()
        except IndexError:
            return self._call_in_full(operands, out, None)
        if (result := state.binding.call_again(operands, out)) is None:
            return self._call_in_full(operands, out, state.binding)
        states.append(state)
        return result

    def update(self, /, *unnamed: Any, **operands: Any) -> None:
        """Gives bound sparse operands new values: each a sparse array of the same pattern, or its `data`.

        The `data` is in the order that the array had when it was bound. No call may be running meanwhile.
        """
        if unnamed:
            raise by_name(tuple(self._held))
        values = {}
        for name, operand in operands.items():
            if name not in self._held:
                raise DataError(self._why_not_updated(name))
            with located(name):
                values[name] = self._held[name].values_from(operand)
        for name, new in values.items():
            self._held[name].assign(new)
        self.follow_values()

    def follow_values(self) -> None:
        """After new values: binds again if they could not all be written where the code reads them."""
        densified = any(name not in self._kernel.formats for name in self._held)
        repackings = self._repackings_now()
        code = self.code.for_any_values
        if densified or repackings != self._repackings or code is not self.code:
            self.code, self._repackings = code, repackings
            self._bind_again()

    def drop_scratch(self) -> None:
        """The next call allocates its scratch again. A running call returns its own to the old list."""
        self._states = [state._replace(binding=state.binding.without_scratch()) for state in self._states]

    def __reduce__(self) -> tuple[Any, ...]:
        """The copy has its own copies of the bound operands."""
        outputs = self._kernel.outputs
        bound = {name: x if name in outputs else adopted(x) for name, x in self._bound.items()}
        bound = {name: x.array if isinstance(x, IndexArray) else x for name, x in bound.items()}
        return pickles.reduced("bound call", code=self.code, bound=bound, out=self._out)

    def __repr__(self) -> str:
        return f"<bound {self._kernel.expr}: takes {', '.join(self._free) or 'nothing'}>"

    def _kept(self, name: str, operand: Any) -> Any:
        dtype = self._kernel.type_of(name).numpy
        if isinstance(operand, HeldTensor | Number) or name in self._kernel.outputs:
            return operand
        with located(name):
            if name in self._kernel.index_arrays:
                return IndexArray.of(operand, dtype).private()
            if (name in self._kernel.formats or is_sparse(operand)) and shape_of(operand):
                return HeldTensor(operand, dtype)
            array = numeric_array(operand)
        in_place = array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned
        if not (in_place and isinstance(adopted(operand), np.ndarray)):
            raise DataError(
                f"bind would have to copy {name}, and so would miss later changes to it. "
                f'Pass np.array({name}, "{dtype}", order="C").'
            )
        return operand if is_tensor(operand) else array

    def _borrow(self) -> list[BorrowedArray | BorrowedTensor]:
        named = *self._bound.items(), *(("out", x) for x in by_output(self._kernel, self._out).values())
        return [each for name, operand in named if (each := borrowed(name, operand))]

    def _repackings_now(self) -> int:
        return sum(held.repackings for held in self._held.values())

    def _why_not_updated(self, name: str) -> str:
        if name in self._bound and name in self._kernel.index_arrays:
            return f"{name} is an index array, of which bind has made a copy. Bind the new one."
        if name in self._bound:
            return f"{name} is dense and is used in place, so the call sees what you write to it."
        if name in self._free:
            return f"{name} is not bound. Pass it in the call."
        return f'The kernel has no input "{name}". {suggestion(name, self._held)}'

    def _bind_again(self) -> None:
        self._states = []
        if self._whole is not None:
            self._bind_whole()

    def _bind_whole(self) -> None:
        executable, operands = self.code.prepared(self._bound)
        outs = checked_outs(self._out, operands)
        if len(written_in_place(outs, operands)) < len(outs):
            raise DataError("bind needs an out that is C-contiguous, and shares no memory with an operand.")
        earlier = self._whole.dense_results if self._whole else {}
        self._whole = Bound(executable, operands, {**earlier, **outs})

    def _call_in_full(self, given: Mapping[str, Any], out: Any, last: Binding | None) -> Any:
        """Checks and converts whatever it is given."""
        if again := [name for name in given if name in self._bound]:
            raise DataError(f"{again[0]} is bound already, so the call does not take it.")
        everything = {**self._bound, **given}
        executable, operands = self.code.prepared(everything)
        outs = checked_outs(out, operands)
        in_place = written_in_place(outs, operands)
        written = written_by(self._kernel, everything, out) if outs or operands.targets else {}
        binding = self._binding_for(executable, operands.problem, last)
        announce_writes(written)
        result = binding.call(operands, in_place)
        # While the extents keep changing, it would expect in vain.
        if last is None or last.problem.extents == binding.problem.extents:
            binding.expect(given, self.code.stored.knobs)
        self._states.append(CallState(binding, operands.held_forms))
        keep_scratch(self, sum(state.binding.scratch_bytes for state in self._states))
        if not written:
            return result
        for name, array in zip(self._kernel.outputs, result if self._kernel.outputs[1:] else [result]):
            if name in outs and name not in in_place:
                outs[name][...] = array
        return with_own(self._kernel, result, written)

    def _binding_for(self, executable: Executable, problem: Problem, last: Binding | None) -> Binding:
        if last is None or last.executable is not executable:
            return Binding(executable, problem, self._free, ReusableBuffers())
        if last.problem.extents != problem.extents:
            return Binding(executable, problem, self._free, last.reusable._replace(structures={}))
        return last


class _CallOnTensors(BoundCall):
    """Bound to memory of PyTorch's, which may move between calls. Other calls are spared these checks."""

    def __call__(self, /, *unnamed: Any, **operands: Any) -> Any:
        self._follow_tensors()
        written = written_by(self._kernel, self._bound, None if "out" in operands else self._out)
        announce_writes(written)
        return with_own(self._kernel, super().__call__(*unnamed, **operands), written)

    def update(self, /, *unnamed: Any, **operands: Any) -> None:
        self._follow_tensors()
        super().update(*unnamed, **operands)

    def __reduce__(self) -> tuple[Any, ...]:
        self._follow_tensors()
        return super().__reduce__()

    def _follow_tensors(self) -> None:
        # Under a tracer, the checks of binding refuse any tensor.
        if active_tracer() or [each for each in self._borrowed if each.has_changed()]:
            for name, operand in self._bound.items():
                self._kept(name, operand)
            now = self._borrow()
            self._bind_again()
            self._borrowed = now


def bound_call(code: Code, bound: Mapping[str, Any], out: Any) -> BoundCall:
    dense = [operand for name, operand in bound.items() if name not in code.problem.kernel.patterned_inputs]
    dense += out if isinstance(out, tuple | list) else [out]
    return (_CallOnTensors if any(map(may_move, dense)) else BoundCall)(code, bound, out)


def by_name(names: tuple[str, ...]) -> DataError:
    if not names:
        return DataError("There is no operand to pass here.")
    return DataError(f"Pass the operands by name: {', '.join(f'{name}=...' for name in names)}.")


def unpickled(code: Code, bound: Mapping[str, Any], out: Any) -> BoundCall:
    """Arrays that travel beside a pickle may arrive read-only or misaligned."""

    def own(x: Any) -> Any:
        return np.require(x, requirements=("C", "A", "W")) if isinstance(x, np.ndarray) else x

    outs = tuple(map(own, out)) if isinstance(out, tuple | list) else own(out)
    return bound_call(code, {name: own(operand) for name, operand in bound.items()}, outs)
