"""Solves with the triangles of a matrix, as a `LinearOperator`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autotune import limits, pickles
from autotune.dropin.linear_operator import CheckedOperator
from autotune.errors import DataError
from autotune.linalg.matrices import compressed, require_diagonal, solver_type, square
from autotune.linalg.programs import Program
from autotune.native.arrays import Array
from autotune.storage.checking import Checked, numeric_array, with_values
from autotune.storage.foreign import is_sparse
from autotune.storage.held import HeldTensor


class Triangle(NamedTuple):
    """One of a matrix, perhaps transposed or conjugated."""

    lower: bool
    unit_diagonal: bool = False
    transposed: bool = False
    conjugated: bool = False

    def solve(self, given: str, found: str) -> str:
        """The statement that solves with it."""
        entry, diagonal = "A[k,i]" if self.transposed else "A[i,k]", "A[i,i]"
        if self.conjugated:
            entry, diagonal = f"conj({entry})", f"conj({diagonal})"
        earlier = "k < i" if self.lower != self.transposed else "k > i"
        rest = f"{given}[i{{j}}] - sum[k]({entry} * {found}[k{{j}}] if {earlier})"
        return f"{found}[i{{j}}] = " + (rest if self.unit_diagonal else f"({rest}) / {diagonal}")


def triangular(A: Any, lower: bool = True, unit_diagonal: bool = False, *, threads: int = 1) -> Triangular:
    """A `LinearOperator` that solves with one triangle of a copy of `A`, and ignores the other.

    With `unit_diagonal`, it takes ones for the diagonal.
    """
    given, dtype = square(A, "A triangular solve")
    held = HeldTensor(given, dtype)
    if not unit_diagonal:
        _require_nonsingular(held.source)
    return Triangular(
        Solves(held, [Triangle(bool(lower), bool(unit_diagonal))], limits.checked_threads(threads))
    )


class Solves:
    """With triangles of one matrix, in turn. An operator shares them with its transpose and its adjoint."""

    def __init__(self, held: HeldTensor, triangles: Sequence[Sequence[bool]], threads: int) -> None:
        self.held, self.triangles, self.threads = held, [Triangle(*each) for each in triangles], threads
        self._programs: dict[tuple[bool, bool], Program] = {}

    def program(self, transposed: bool, conjugated: bool) -> Program:
        if (program := self._programs.get((transposed, conjugated))) is None:
            names, is_complex = (
                ["b", *(f"y{n}" for n in range(len(self.triangles)))],
                self.held.dtype.kind == "c",
            )
            triangles = (
                own._replace(
                    transposed=own.transposed != transposed,
                    conjugated=is_complex and own.conjugated != conjugated,
                )
                for own in self.triangles[:: -1 if transposed else 1]
            )
            text = "; ".join(map(Triangle.solve, triangles, names, names[1:]))
            program = self._programs[transposed, conjugated] = Program(text, self.held, self.threads)
        return program

    def assign(self, values: Array) -> None:
        self.held.assign(values)
        for program in self._programs.values():
            program.follow_values()

    def __reduce__(self) -> tuple[Any, ...]:
        triangles = list(map(list, self.triangles))
        return pickles.reduced("solves", held=self.held, triangles=triangles, threads=self.threads)


class Solver(CheckedOperator):
    """Takes real or complex vectors, and blocks of any width. Several threads may solve at once."""

    def __init__(self, solves: Solves, transposed: bool = False, conjugated: bool = False) -> None:
        super().__init__(solves.held.dtype, solves.held.shape)
        self._solves, self._transposed, self._conjugated = solves, transposed, conjugated

    def update(self, values: Any) -> None:
        raise DataError("This is a transpose or an adjoint. Update the operator that it came from.")

    def __reduce__(self) -> tuple[Any, ...]:
        return pickles.reduced(
            "solver", solves=self._solves, transposed=self._transposed, conjugated=self._conjugated
        )

    def _product(self, x: Array) -> Array:
        if x.dtype != self.dtype:
            x = numeric_array(x).astype(solver_type(self.dtype, numeric_array(x).dtype))
        y: Array = self._solves.program(self._transposed, self._conjugated)(b=x)
        return y

    def _matmat(self, block: Any) -> Array:
        return self._product(numeric_array(block.toarray() if is_sparse(block) else block))

    def _transpose(self) -> Solver:
        return Solver(self._solves, not self._transposed, self._conjugated)

    def _adjoint(self) -> Solver:
        return Solver(self._solves, not self._transposed, not self._conjugated)


class Triangular(Solver):
    def update(self, values: Any) -> None:
        """Takes new values: a sparse array with the same pattern, or its `data`. `T` and `H` follow."""
        held = self._solves.held
        new = held.values_from(values)
        if not self._solves.triangles[0].unit_diagonal:
            _require_nonsingular(with_values(held.source, new))
        self._solves.assign(new)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickles.reduced("triangular", solves=self._solves)


def _require_nonsingular(source: Checked) -> None:
    matrix = compressed(source)
    if len(zeros := np.flatnonzero(matrix.diagonal() == 0)):
        advice = (
            "The triangle is singular, unless its diagonal is meant to be ones: then pass unit_diagonal=True."
        )
        require_diagonal(matrix, zeros[0], advice)
        raise DataError(f"Row {zeros[0]} has a zero on the diagonal. {advice}")
