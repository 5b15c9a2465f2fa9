"""Calls of compiled code in which some operands are bound, and the rest are passed each time."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from autotune import pickles
from autotune.errors import DataError, located, suggestion
from autotune.execution.executable import Bound, Executable, Leftovers
from autotune.memory import keep_scratch
from autotune.runtime.code import Code
from autotune.runtime.replay import Replay
from autotune.storage.borrowed import BorrowedArray, BorrowedTensor, borrowed, may_move
from autotune.storage.checking import numeric_array, shape_of
from autotune.storage.foreign import adopted, is_sparse
from autotune.storage.held import Held
from autotune.storage.operands import Operands, require_names
from autotune.storage.pack import arrays_of
from autotune.storage.packed import Array, Packed
from autotune.storage.tensor_memory import active_tracer, announce_write, is_tensor


class _Spare(NamedTuple):
    """What a finished call leaves for the next. Calls that overlap in time each take their own."""

    replay: Replay | None
    leftovers: Leftovers
    executable: Executable
    extents: Mapping[str, int]
    held_forms: list[Packed]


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
        self._held = {name: operand for name, operand in self._bound.items() if isinstance(operand, Held)}
        self._free = tuple(name for name in kernel.inputs if name not in bound)
        self._takes_out = "out" not in kernel.inputs
        self._spares: list[_Spare] = []
        self._whole: Bound | None = None
        self._repackings = self._repackings_now()
        if not self._free:
            self._bind_whole()
        elif bound:
            code.problem.resized({name: self._shape(name) for name in bound})

    def __call__(self, /, *unnamed: Any, **operands: Any) -> Any:
        if self._whole is not None and not operands and not unnamed:
            return self._whole()
        if unnamed:
            raise by_name(self._free)
        out = operands.pop("out", self._out) if self._takes_out else None
        spares = self._spares
        try:
            spare = spares.pop()
        except IndexError:
            return self._in_full(operands, out, None)
        if spare.replay is None or (result := spare.replay(operands, out)) is None:
            return self._in_full(operands, out, spare)
        spares.append(spare)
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
        self._spares = [
            spare._replace(replay=None, leftovers=spare.leftovers._replace(scratch={}))
            for spare in self._spares
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        """The copy has its own copies of the bound operands."""
        outputs = self._kernel.outputs
        bound = {name: x if name in outputs else adopted(x) for name, x in self._bound.items()}
        return pickles.reduced("bound call", code=self.code, bound=bound, out=self._out)

    def __repr__(self) -> str:
        return f"<bound {self._kernel.expr}: takes {', '.join(self._free) or 'nothing'}>"

    def _kept(self, name: str, operand: Any) -> Any:
        dtype = self._kernel.type_of(name).numpy
        if isinstance(operand, Held | Number) or name in self._kernel.outputs:
            return operand
        with located(name):
            if (name in self._kernel.formats or is_sparse(operand)) and shape_of(operand):
                return Held(operand, dtype)
            array = numeric_array(operand)
        in_place = array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned
        if not (in_place and isinstance(adopted(operand), np.ndarray)):
            raise DataError(
                f"bind would have to copy {name}, and so would miss later changes to it. "
                f'Pass np.array({name}, "{dtype}", order="C").'
            )
        return operand if is_tensor(operand) else array

    def _borrow(self) -> list[BorrowedArray | BorrowedTensor]:
        named = *self._bound.items(), *(("out", x) for x in self._by_output(self._out).values())
        return [each for name, operand in named if (each := borrowed(name, operand))]

    def _shape(self, name: str) -> tuple[int, ...]:
        return self._held[name].shape if name in self._held else shape_of(self._bound[name])

    def _repackings_now(self) -> int:
        return sum(held.repackings for held in self._held.values())

    def _why_not_updated(self, name: str) -> str:
        if name in self._bound:
            return f"{name} is dense and is used in place, so the call sees what you write to it."
        if name in self._free:
            return f"{name} is not bound. Pass it in the call."
        return f'The kernel has no input "{name}". {suggestion(name, self._held)}'

    def _bind_again(self) -> None:
        self._spares = []
        if self._whole is not None:
            self._bind_whole()

    def _bind_whole(self) -> None:
        executable, operands = self.code.prepared(self._bound)
        outs = self._outs(self._out, operands)
        if len(_written_in_place(outs, operands)) < len(outs):
            raise DataError("bind needs an out that is C-contiguous, and shares no memory with an operand.")
        earlier = self._whole.dense_results if self._whole else {}
        self._whole = Bound(executable, operands, {**earlier, **outs}, Leftovers())

    def _in_full(self, given: Mapping[str, Any], out: Any, spare: _Spare | None) -> Any:
        """The general path, which checks and converts whatever it is given."""
        if again := [name for name in given if name in self._bound]:
            raise DataError(f"{again[0]} is bound already, so the call does not take it.")
        executable, operands = self.code.prepared({**self._bound, **given})
        outs = self._outs(out, operands)
        in_place = _written_in_place(outs, operands)
        leftovers, extents = Leftovers(), operands.problem.extents
        if spare and spare.executable is executable:
            same_patterns = spare.extents == extents and self._held.keys() >= set(self._kernel.sparse_inputs)
            leftovers = spare.leftovers if same_patterns else spare.leftovers._replace(structures={})
        bound = Bound(executable, operands, in_place, leftovers)
        written = self._written(given, out) if outs or operands.targets else {}
        _announce_writes(written)
        result = bound.once()
        # A replay serves one shape, so it is wasted while the shapes keep changing.
        repeats = (not spare or spare.extents == extents) and Replay.can_repeat(bound, given)
        replay = Replay(bound, self._free, self.code.spelling) if repeats else None
        self._spares.append(_Spare(replay, bound.leftovers, executable, extents, operands.held_forms))
        keep_scratch(self, sum(x.nbytes for kept in self._spares for x in kept.leftovers.scratch.values()))
        if not written:
            return result
        for name in outs.keys() - in_place.keys():
            outs[name][...] = bound.dense_results[name]
        return self._with_own(result, written)

    def _written(self, given: Mapping[str, Any], out: Any) -> dict[str, Any]:
        """The caller's own objects that a call changes, by output: targets of `+=`, and `out`."""
        operands = {**self._bound, **given}
        targets = {name: operands[name] for name in self._kernel.outputs if name in operands}
        return targets | self._by_output(out)

    def _with_own(self, result: Any, written: Mapping[str, Any]) -> Any:
        """The caller's own objects come back, which may be tensors."""
        outputs = self._kernel.outputs
        if not outputs[1:]:
            return written.get(outputs[0], result)
        return tuple(written.get(name, x) for name, x in zip(outputs, result))

    def _by_output(self, out: Any) -> dict[str, Any]:
        outputs = self._kernel.outputs
        if out is None:
            return {}
        if not outputs[1:]:
            return {outputs[0]: out}
        if not isinstance(out, tuple | list) or len(out) != len(outputs):
            raise DataError(f"out must be a tuple with an array or None for each of {', '.join(outputs)}.")
        return {name: array for name, array in zip(outputs, out) if array is not None}

    def _outs(self, out: Any, operands: Operands) -> dict[str, Array]:
        if out is None:
            return {}
        given = self._by_output(out)
        with located("out"):
            outs = {name: adopted(array) for name, array in given.items()}
        for name, array in outs.items():
            if name in self._kernel.formats:
                raise DataError(f"out= fills a dense array, but {name} is sparse.")
            if name in operands.targets:
                raise DataError(f"out= cannot take {name}, since += adds to the operand itself.")
            dtype, shape = self._kernel.type_of(name).numpy, operands.problem.shapes[name]
            is_array = isinstance(array, np.ndarray)
            if not is_array or array.shape != shape or array.dtype != dtype:
                has = f"{array.dtype} of shape {array.shape}" if is_array else type(array).__name__
                raise DataError(f"out must be a NumPy array of {dtype} and of shape {shape}, not {has}.")
            if not array.flags.writeable:
                raise DataError("out is read-only.")
            others = (x for other, x in {**outs, **operands.targets}.items() if other != name)
            if any(np.shares_memory(array, other) for other in others):
                raise DataError(f"The out for {name} shares memory with another result.")
        return outs


class _CallOnTensors(BoundCall):
    """Bound to memory of PyTorch's, which may move between calls. Other calls are spared these checks."""

    def __call__(self, /, *unnamed: Any, **operands: Any) -> Any:
        self._follow_tensors()
        written = self._written({}, None if "out" in operands else self._out)
        _announce_writes(written)
        return self._with_own(super().__call__(*unnamed, **operands), written)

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
    dense = [operand for name, operand in bound.items() if name not in code.problem.kernel.formats]
    dense += out if isinstance(out, tuple | list) else [out]
    return (_CallOnTensors if any(map(may_move, dense)) else BoundCall)(code, bound, out)


def _announce_writes(written: Mapping[str, Any]) -> None:
    for name, operand in written.items():
        if is_tensor(operand):
            try:
                announce_write(operand)
            except DataError:
                with located(name):
                    raise


def by_name(names: tuple[str, ...]) -> DataError:
    if not names:
        return DataError("There is no operand to pass here.")
    return DataError(f"Pass the operands by name: {', '.join(f'{name}=...' for name in names)}.")


def _written_in_place(outs: Mapping[str, Array], operands: Operands) -> dict[str, Array]:
    """The code assumes that nothing it reads lies in its output."""
    if not outs:
        return {}
    read = [array for source in operands.sources.values() for array in arrays_of(source)]
    return {
        name: array
        for name, array in outs.items()
        if array.flags.carray and not any(np.may_share_memory(array, other) for other in read)
    }


def unpickled(code: Code, bound: Mapping[str, Any], out: Any) -> BoundCall:
    """Arrays that travel beside a pickle may arrive read-only or misaligned."""

    def own(x: Any) -> Any:
        return np.require(x, requirements=("C", "A", "W")) if isinstance(x, np.ndarray) else x

    outs = tuple(map(own, out)) if isinstance(out, tuple | list) else own(out)
    return bound_call(code, {name: own(operand) for name, operand in bound.items()}, outs)
