"""A function that writes loop IR, called as if it were the code that it writes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from autotune.language.types import TYPES
from autotune.loops.builder import Builder
from autotune.loops.ir import Buffer, Expr, Program, Var
from autotune.native.arrays import DType, address

_TYPE_NAMES = {type.numpy_name: type.name for type in TYPES.values() if type.kind != "unsigned"}

Kinds = tuple[DType | None, ...]
"""For each argument: an array's type, or None for a number."""


class Routine:
    """Decorates `write(code: Builder, *arguments, **constants)`, which may return an index.

    In a call, an array arrives in `write` as a `Buffer`, and an integer as a `Var`. Keywords arrive as they
    are, and are compiled in. An unsigned array holds indices, and any other holds values of its own type.
    Code is made once for each set of types and keywords, and is kept in the cache.

    Nothing checks bounds. Arrays must be contiguous, and one that is written must overlap no other.
    """

    def __init__(self, write: Callable[..., Expr | None], is_vectorised: bool = False) -> None:
        self.write, self.__doc__, self.is_vectorised = write, write.__doc__, is_vectorised
        self._loaded: dict[Hashable, Callable[..., int]] = {}

    def __call__(self, *arguments: Any, **constants: Hashable) -> int:
        kinds: list[DType | None] = []
        addresses, numbers = [], []
        for argument in arguments:
            if isinstance(argument, np.ndarray):
                flags = argument.flags
                assert flags.c_contiguous and flags.aligned
                kinds.append(argument.dtype)
                addresses.append(address(argument))
            else:
                kinds.append(None)
                numbers.append(int(argument))
        return self.specialised(tuple(kinds), constants)(addresses, numbers)

    def specialised(
        self, kinds: Kinds, constants: dict[str, Hashable]
    ) -> Callable[[list[int], list[int]], int]:
        """The code for these types, as a function of the arrays' addresses and the numbers."""
        if (function := self._loaded.get(variant := (kinds, *constants.items()))) is None:
            # LLVM is imported only once some routine needs it.
            from autotune.native.loading import load

            function = self._loaded[variant] = load(self, kinds, constants)
        return function

    def program(self, kinds: Kinds, constants: dict[str, Hashable]) -> Program:
        """Its first buffer takes the result."""
        code = Builder()
        result = code.buffer("result.value", "i64", "output")
        names = list(inspect.signature(self.write).parameters)[1:]
        arguments: list[Buffer | Var] = [
            code.extent(name) if kind is None else code.buffer(name, _type_name(kind), "output")
            for name, kind in zip(names, kinds)
        ]
        with code.stage(self.write.__name__):
            code.store(result, 0, self.write(code, *arguments, **constants) or 0)
        return code.program()


def vectorised(write: Callable[..., Expr | None]) -> Routine:
    """A routine whose loops repay all of LLVM's passes."""
    return Routine(write, is_vectorised=True)


def _type_name(dtype: DType) -> str:
    assert dtype.isnative
    return dtype.name if dtype.kind == "u" else _TYPE_NAMES[dtype.name]
