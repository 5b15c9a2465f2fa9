"""A kernel: an expression, with its formats, views, sizes and the numbering of its loops."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from autotune import limits
from autotune.errors import KernelError, located, suggestion
from autotune.language.expression import Access, Expression, accesses, by_reductions, count_terms
from autotune.language.format_parser import parse_format
from autotune.language.formats import Format
from autotune.language.index import Index
from autotune.language.parser import parse_assignment
from autotune.language.views import View, parse_views, stored_indices

_DTYPES = {"f32": "f32", "float32": "f32", "f64": "f64", "float64": "f64"}


class Kernel:
    """An immutable kernel. The arguments are the keys of a kernel file."""

    def __init__(
        self,
        expr: str,
        formats: Mapping[str, str | Format] | None = None,
        sizes: Mapping[str, int] | None = None,
        loops: Sequence[str] | None = None,
        dtype: Any = "f64",
        *,
        views: Mapping[str, Any] | None = None,
        matrix: str | None = None,
        name: str | None = None,
        description: str = "",
    ) -> None:
        self.output, self.right = parse_assignment(_text(expr, "expr"))
        self.expr = f"{self.output} = {self.right}"
        self.name = self.expr if name is None else _text(name, "name")
        self.description = _text(description, "description")
        self.dtype = _dtype(dtype)
        self.accesses: tuple[Access, ...] = tuple(accesses(self.right))
        self.inputs: tuple[str, ...] = tuple(dict.fromkeys(access.tensor for access in self.accesses))
        self._first_use = {access.tensor: access for access in reversed((self.output, *self.accesses))}
        self._check_expression()
        self.variables: tuple[str, ...] = self._numbered(loops)
        """The loops as the expression names them. `loops` has the blocked ones split in two."""
        self.views: dict[str, tuple[View, ...]] = self._read_views(views)
        self.formats: dict[str, Format] = self._read_formats(formats)
        self.sizes: dict[str, int] = self._read_sizes(sizes)
        self.matrix: str | None = self._read_matrix(matrix)
        """The input that a matrix named on the command line goes to."""
        limits.require_within(len(self.loops), limits.MAX_LOOPS, "The number of loops")

    def rank(self, tensor: str) -> int:
        """Of the operand as it is stored, below any views."""
        views = self.views.get(tensor)
        return views[0].ranks[0] if views else len(self._first_use[tensor].subscripts)

    def stored_indices(self, access: Access) -> tuple[Index, ...]:
        return stored_indices(self.views.get(access.tensor, ()), access.subscripts)

    @cached_property
    def numpy_dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32 if self.dtype == "f32" else np.float64)

    @cached_property
    def sparse_inputs(self) -> tuple[str, ...]:
        return tuple(tensor for tensor in self.inputs if tensor in self.formats)

    @cached_property
    def blocks(self) -> dict[str, int]:
        """The block size of each loop that a blocked dimension splits. The first such operand decides."""
        blocks: dict[str, int] = {}
        for access in self.accesses:
            for level in self.formats[access.tensor].levels if access.tensor in self.formats else ():
                if level.block and (loop := self.stored_indices(access)[level.dimension].bare):
                    blocks.setdefault(loop, level.block)
        return blocks

    def split(self, variable: str) -> tuple[str, ...]:
        return (f"{variable}.o", f"{variable}.i") if variable in self.blocks else (variable,)

    @cached_property
    def loops(self) -> tuple[str, ...]:
        """The loops' names, by number."""
        return tuple(loop for variable in self.variables for loop in self.split(variable))

    @cached_property
    def parallel(self) -> frozenset[str]:
        return frozenset(loop for variable in self.output.loops for loop in self.split(variable))

    @cached_property
    def terms(self) -> dict[frozenset[str], Expression]:
        """The parts of the right side, by the variables that each is summed over."""
        return by_reductions(self.right, set(self.variables) - set(self.output.loops))

    def to_dict(self) -> dict[str, Any]:
        """What a kernel file would hold; `Kernel(**kernel.to_dict())` is equal to `kernel`."""
        return {
            "expr": self.expr,
            "loops": list(self.variables),
            "dtype": self.dtype,
            "formats": {tensor: str(format) for tensor, format in self.formats.items()},
            "sizes": dict(self.sizes),
            "views": {tensor: [view.to_dict() for view in views] for tensor, views in self.views.items()},
            "matrix": self.matrix or ("" if self.sparse_inputs else None),
        }

    def replace(self, **changes: Any) -> Kernel:
        return Kernel(**{**self.to_dict(), "name": self.name, "description": self.description, **changes})

    @cached_property
    def key(self) -> str:
        """Everything but the name and the description, in one spelling."""
        return json.dumps(self.to_dict(), sort_keys=True)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Kernel) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        fields = self.to_dict()
        expr = fields.pop("expr")
        stated = (f"{name}={value!r}" for name, value in fields.items() if value not in (None, {}))
        return f"Kernel({expr!r}, {', '.join(stated)})"

    def _check_expression(self) -> None:
        limits.require_within(len(self.accesses), limits.MAX_OPERANDS, "The number of operands")
        limits.require_within(
            count_terms(self.right), limits.MAX_TERMS, "The number of terms, multiplied out,"
        )
        output = self.output
        if not self.accesses:
            raise KernelError("The right side has no tensor.")
        if output.tensor in self.inputs:
            raise KernelError(f"{output.tensor} is the output, so it cannot be an input too. Rename one.")
        if not all(s.bare for s in output.subscripts) or len(output.loops) < len(output.subscripts):
            raise KernelError(
                f"The output is indexed {output}, but each of its subscripts must be a loop of its own."
            )
        for access in (output, *self.accesses):
            limits.require_within(len(access.subscripts), limits.MAX_RANK, f"The rank of {access.tensor}")
            first = self._first_use[access.tensor]
            if len(first.subscripts) != len(access.subscripts):
                raise KernelError(f"{access.tensor} has two ranks: it is indexed {first} and {access}.")
            if any(subscript.constant < 0 for subscript in access.subscripts):
                raise KernelError(f"{access} reaches below index 0. Add a constant, or pad it in [views].")

    def _numbered(self, loops: object) -> tuple[str, ...]:
        used = tuple(dict.fromkeys(loop for access in (self.output, *self.accesses) for loop in access.loops))
        if loops is None:
            return used
        if not isinstance(loops, list | tuple) or not all(isinstance(loop, str) for loop in loops):
            raise KernelError(f"loops must be a list of names, such as {json.dumps(used)}.")
        listed = tuple(loop.removesuffix(".o") for loop in loops if not loop.endswith(".i"))
        if sorted(listed) != sorted(used):
            raise KernelError(
                f"loops lists {', '.join(loops) or 'nothing'}, but must list each of {', '.join(used)} once."
            )
        return listed

    def _read_views(self, views: object) -> dict[str, tuple[View, ...]]:
        parsed = {}
        for tensor, steps in _table(views, "views", "input", self.inputs).items():
            with located(f"The view of {tensor}"):
                if not (chain := parse_views(steps)):
                    continue
                if chain[-1].ranks[1] != len(self._first_use[tensor].subscripts):
                    raise KernelError(
                        f"It has {chain[-1].ranks[1]} dimensions, but is indexed {self._first_use[tensor]}."
                    )
                parsed[tensor] = chain
        return parsed

    def _read_formats(self, formats: object) -> dict[str, Format]:
        parsed = {}
        for tensor, text in _table(formats, "formats", "tensor", (*self.inputs, self.output.tensor)).items():
            rank = self.rank(tensor)
            if (
                not isinstance(text, Format)
                and _text(text, f"The format of {tensor}").strip().lower() == "dense"
            ):
                continue
            with located(f"The format of {tensor}"):
                format = text if isinstance(text, Format) else parse_format(text, rank)
            if format.rank != rank:
                subscripts = str(self._first_use[tensor]).removeprefix(tensor)
                has = f"is stored with rank {rank}" if tensor in self.views else f"is indexed {subscripts}"
                advice = [
                    "leave it out of the formats",
                    'use "sparse"',
                    'use "csr" or "coo"',
                    'use "csf" or "coo"',
                ]
                raise KernelError(
                    f'{tensor} {has}, but the format "{text}" has {format.rank} '
                    f"{'dimension' if format.blocked else 'level'}{'s' * (format.rank != 1)}. "
                    f"For {rank}, {advice[min(rank, 3)]}."
                )
            parsed[tensor] = format
        return parsed

    def _read_sizes(self, sizes: object) -> dict[str, int]:
        parsed = {}
        for loop, size in _table(sizes, "sizes", "loop", self.variables).items():
            if isinstance(size, str) and size.strip().isdigit():
                raise KernelError(f"The size of {loop} is the text {size!r}. Write it without quotes.")
            whole = isinstance(size, Integral) or (isinstance(size, float) and size.is_integer())
            if isinstance(size, bool) or not whole or size < 1:
                raise KernelError(f"The size of {loop} is {size!r}, but must be a whole number, at least 1.")
            limits.require_within(int(size), limits.MAX_EXTENT, f"The extent of {loop}")
            parsed[loop] = int(size)
        return parsed

    def _read_matrix(self, matrix: object) -> str | None:
        if matrix is None:
            return next(iter(self.sparse_inputs), None)
        if matrix == "":
            return None
        _table({_text(matrix, "matrix"): None}, "matrix", "input", self.inputs)
        return str(matrix)


def _text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise KernelError(f"{what} must be text, not {value!r}.")
    return value


def _table(value: object, what: str, noun: str, known: Sequence[str]) -> Mapping[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise KernelError(f"{what} must be a table by {noun} name, not {value!r}.")
    for key in value:
        if key not in known:
            raise KernelError(
                f'{what} names "{key}", which is no {noun} of the expression. {suggestion(str(key), known)}'
            )
    return value


def _dtype(dtype: object) -> str:
    name = str(getattr(dtype, "__name__", dtype)).strip().lower()
    if name not in _DTYPES:
        raise KernelError(f'Unknown dtype "{dtype}". Use "f32" or "f64".')
    return _DTYPES[name]
