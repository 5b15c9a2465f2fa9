"""A kernel: one statement or a program of several, with its types, formats, views, sizes and loop numbers."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

from autotune import limits, pickles
from autotune.errors import KernelError, located
from autotune.frozen import cached_property, replace
from autotune.language import dataflow, fields
from autotune.language.conversions import loaded_type, reading_types, with_exact_index
from autotune.language.dependences import require_orderable
from autotune.language.equations import Equation, Pattern, equations_of, pattern_of
from autotune.language.expression import Access, Expression, Stored, Top, accesses, walk
from autotune.language.formats import Format, index_format
from autotune.language.index import Index, Lookup
from autotune.language.parser import parse_statements
from autotune.language.scatter import with_scatter_spelled_out
from autotune.language.statement import Assignment
from autotune.language.syntax import require_readable
from autotune.language.terms import by_reductions, with_whole_products
from autotune.language.typecheck import element_type, typed
from autotune.language.types import TYPES, ElementType
from autotune.language.views import View, stored_indices


def block_loops(variable: str) -> tuple[str, str]:
    """The names of the loops over a variable's blocks, and within one."""
    return f"{variable}.o", f"{variable}.i"


def require_kernel(kernel: object) -> None:
    if not isinstance(kernel, Kernel):
        raise KernelError(f"Expected a Kernel, not {kernel!r}. Make one with autotune.Kernel or load_kernel.")


class Kernel:
    """An immutable kernel. The arguments are the keys of a kernel file, but for `name` and the last three.

    A *variable* is a loop as the expression names it; a blocked operand splits one into two *loops*. In a
    program both are qualified by their statement's tensor, as in `S.i`.
    """

    expr: str
    accesses: tuple[Access, ...]
    written: tuple[Assignment, ...]
    """The statements as they are printed. `output`, `right` and `terms` have any scatter spelled out."""

    def __init__(
        self,
        expr: str | Assignment,
        formats: Mapping[str, str | Format] | None = None,
        sizes: Mapping[str, int] | None = None,
        loops: Sequence[str] | None = None,
        dtype: Any = "f64",
        *,
        dtypes: Mapping[str, Any] | None = None,
        types: Mapping[str, Any] | None = None,
        outputs: Sequence[str] | None = None,
        views: Mapping[str, Any] | None = None,
        matrix: str | None = None,
        name: str | None = None,
        description: str = "",
        pinned: Sequence[str] | None = None,
        dynamic: Collection[str] = (),
        origin: Literal["python", "toml", "mlir"] = "python",
    ) -> None:
        self.dtype = element_type(dtype, "dtype").name
        written = self._parsed(expr)
        self.dtypes: dict[str, str] = self._read_dtypes(dtypes, written)
        """For the statements of a program that do not compute in `dtype`, by their tensors."""
        self._read_statements(written)
        if not self.inputs and not isinstance(expr, Assignment):
            raise KernelError("The right side has no tensor.")
        self.outputs: tuple[str, ...] = dataflow.outputs_of(self.written, outputs)
        self.name = self.expr if name is None else fields.text(name, "name")
        self.description = fields.text(description, "description")
        self.variables: tuple[str, ...] = self._numbered(loops)
        self.types: dict[str, str] = self._read_types(types)
        """The types in memory that were stated. See `type_of`."""
        self.views: dict[str, tuple[View, ...]] = self._read_views(views)
        stated = self._read_formats(formats)
        self.formats: dict[str, Format] = {tensor: format for tensor, format in stated.items() if format}
        self.stated_dense: frozenset[str] = frozenset(stated.keys() - self.formats.keys())
        """The tensors that were given the format "dense", as opposed to none."""
        self.sizes: dict[str, int] = self._read_sizes(sizes)
        """By variable."""
        self.matrix: str | None = self._read_matrix(matrix)
        """The input that a matrix named on the command line goes to."""
        self.dynamic: frozenset[str] = self.variables_named(dynamic, "dynamic")
        """The variables whose extents the source leaves to run time: MLIR's `?`."""
        self.origin = origin
        self._parts = self._split_statements() if self.is_program else ()
        if not self.is_program:
            self.written = (self._with_conditions_marked(self.written[0]),)
            self._right = self._spelled_out(self.written[0]).right
            self.accesses = tuple(accesses(self._right))
            self._require_no_lost_imaginary_part()
            limits.require_within(len(self.loops), limits.MAX_LOOPS, "The number of loops")
            if self.recurs:
                self._require_recurrence_formats()
                require_orderable(self.equations)
        self.pinned: tuple[str, ...] | None = self._read_pinned(pinned)
        """The order that the source fixes, which every strategy then picks: MLIR's `sorted = true`."""

    @property
    def is_program(self) -> bool:
        return len(self.written) > 1

    @property
    def statements(self) -> tuple[Kernel, ...]:
        """One kernel for each statement, with its own loop names and a format for any sparse intermediate."""
        return self._parts or (self,)

    @property
    def adds(self) -> bool:
        """Whether the (last) statement is a `+=`."""
        return self.written[-1].adds

    @cached_property
    def recurs(self) -> bool:
        """Whether some statement reads its own output."""
        return any(statement.recurs for statement in self.written)

    @cached_property
    def pattern(self) -> Pattern | None:
        """Of one statement that recurs, if its output is sparse."""
        is_sparse = self.recurs and self.output.tensor in self.formats
        return pattern_of(self.written[0], {*self.sparse_inputs} - {*self.views}) if is_sparse else None

    @cached_property
    def equations(self) -> tuple[Equation, ...]:
        """Of one statement that recurs."""
        return equations_of(self.written[0], self.pattern, self.sparse_inputs, self.arithmetic)

    @property
    def right(self) -> Expression:
        if self.is_program:
            raise TypeError("A program has no single right side. Use its statements.")
        return self._right

    @cached_property
    def terms(self) -> dict[frozenset[str], Expression]:
        """The parts of the right side, by the variables that each is summed over with no reduction named."""
        return by_reductions(self.right, set(self.variables) - set(self.output.loops))

    @cached_property
    def tensors(self) -> tuple[str, ...]:
        """The inputs, then the tensors that the statements assign."""
        return tuple(dict.fromkeys((*self.inputs, *(s.output.tensor for s in self.written))))

    @cached_property
    def intermediates(self) -> tuple[str, ...]:
        return tuple(t for t in self.tensors if t not in self.inputs and t not in self.outputs)

    @cached_property
    def sparse_inputs(self) -> tuple[str, ...]:
        return tuple(tensor for tensor in self.inputs if tensor in self.formats)

    @cached_property
    def patterned_inputs(self) -> tuple[str, ...]:
        """Those that decide which points the loops visit: the sparse ones, and the index arrays."""
        return *self.sparse_inputs, *self.index_arrays

    @cached_property
    def lookups(self) -> dict[str, Lookup]:
        """By the variable that takes each one's value. Their own loops are as their statements name them."""
        return {self.qualified(s, name): lookup for s in self.written for lookup, name in s.lookups.items()}

    def arriving_format(self, tensor: str) -> Format:
        """Of a sparse input, or of an index array as the pattern that it is."""
        if tensor in self.formats:
            return self.formats[tensor]
        return index_format(range(self.rank(tensor) + 1), 8 * self.type_of(tensor).size)

    def rank(self, tensor: str) -> int:
        """Of the operand as it is stored, below any views."""
        views = self.views.get(tensor)
        return views[0].ranks[0] if views else len(self._first_use[tensor].subscripts)

    def stored_indices(self, access: Access) -> tuple[Index, ...]:
        return stored_indices(self.views.get(access.tensor, ()), self.in_variables(access))

    def in_variables(self, access: Access) -> tuple[Index, ...]:
        """The subscripts of one statement's access, with a variable for each lookup."""
        names = self.written[0].lookups
        return tuple(Index.of(names[index.lookup]) if index.lookup else index for index in access.subscripts)

    @property
    def arithmetic(self) -> ElementType:
        """In a program, each of its `statements` has its own."""
        return TYPES["i64" if self.written[-1].gives_index and not self.is_program else self.dtype]

    def type_of(self, tensor: str) -> ElementType:
        """In memory."""
        default = "i64" if tensor in self._indices else self.dtypes.get(tensor, self.dtype)
        return TYPES[self.types.get(tensor, default)]

    def readers_of(self, tensor: str) -> set[ElementType]:
        """The types of the arithmetic that uses the tensor's values."""
        values = [(s.right, s.arithmetic) for s in self.statements]
        values += [(s.output, s.arithmetic) for s in self.statements if s.adds]
        found = reading_types(values)
        return {type for access in found if access.tensor == tensor for type in found[access]}

    def summed_in(self, tensor: str) -> ElementType:
        """The type in which a sparse input's duplicates add up."""
        return loaded_type(self.type_of(tensor), self.readers_of(tensor)).for_sums

    def qualified(self, statement: Kernel | Assignment, name: str) -> str:
        """The kernel's name for one of a statement's variables or loops."""
        return f"{statement.output.tensor}.{name}" if self.is_program else name

    @cached_property
    def variables_by_name(self) -> dict[str, tuple[str, ...]]:
        """What each name that a user may write stands for: `i` in every statement, and `S.i` in one."""
        found: dict[str, tuple[str, ...]] = {}
        for statement in self.written:
            for name in statement.variables:
                found[name] = (*found.get(name, ()), self.qualified(statement, name))
        for array in self.index_arrays:
            own = (variable for variable, lookup in self.lookups.items() if lookup.array == array)
            is_loop = any(variable not in self.lookups for variable in found.get(array, ()))
            found[array] = found[array] if is_loop else tuple(own)
        return found | {variable: (variable,) for variable in self.variables}

    def variables_named(self, names: Iterable[str], what: str) -> frozenset[str]:
        if isinstance(names, str):
            names = names.replace(",", " ").split()
        if not isinstance(names, Iterable):
            raise KernelError(f"{what} must be a list of loops, not {names!r}.")
        found: set[str] = set()
        for name in names:
            fields.require_known(name, what, "loop", list(self.variables_by_name))
            found.update(self.variables_by_name[name])
        return frozenset(found)

    @cached_property
    def blocks(self) -> dict[str, int]:
        """The block size of each variable that a blocked dimension splits. The first such operand decides."""
        if self.is_program:
            return {self.qualified(s, v): size for s in self.statements for v, size in s.blocks.items()}
        blocks: dict[str, int] = {}
        for access in self.accesses:
            for level in self.formats[access.tensor].levels if access.tensor in self.formats else ():
                if level.block and (loop := self.stored_indices(access)[level.dimension].bare):
                    if loop in self.lookups:
                        continue
                    blocks.setdefault(loop, level.block)
        return blocks

    def split(self, variable: str) -> tuple[str, ...]:
        """The variable's loop or, if it is blocked, its outer and its inner one."""
        return block_loops(variable) if variable in self.blocks else (variable,)

    @cached_property
    def variable_of(self) -> dict[str, str]:
        """By loop."""
        return {loop: variable for variable in self.variables for loop in self.split(variable)}

    @cached_property
    def loops(self) -> tuple[str, ...]:
        """The loops' names, by number."""
        return tuple(self.variable_of)

    @cached_property
    def parallel(self) -> frozenset[str]:
        """The loops that index their statement's output."""
        variables = (self.qualified(s, name) for s in self.statements for name in s.output.loops)
        return frozenset(loop for variable in variables for loop in self.split(variable))

    def to_dict(self) -> dict[str, Any]:
        """What a kernel file would hold; `Kernel(**kernel.to_dict())` is equal to `kernel`."""
        dense = {tensor: "dense" for tensor in self.intermediates if tensor in self.stated_dense}
        # Stored results are found by `key`, so a kernel that uses none of these must not list them.
        optional = {
            "dtypes": dict(self.dtypes),
            "types": dict(self.types),
            "outputs": self.outputs != dataflow.outputs_of(self.written) and list(self.outputs),
        }
        return {
            "expr": self.expr,
            "loops": list(self.variables),
            "dtype": self.dtype,
            "formats": {tensor: str(format) for tensor, format in self.formats.items()} | dense,
            "sizes": self._sizes_by_shortest_name(),
            "views": {tensor: [view.to_dict() for view in views] for tensor, views in self.views.items()},
            "matrix": self.matrix or ("" if self.default_matrix else None),
            **{key: value for key, value in optional.items() if value},
        }

    def arguments(self) -> dict[str, Any]:
        """All the constructor's arguments as plain data: `to_dict`, and what equal kernels may differ in."""
        arguments = self.to_dict()
        arguments["formats"] |= dict.fromkeys(sorted(self.stated_dense), "dense")
        arguments |= {name: getattr(self, name) for name in ("name", "description", "pinned", "origin")}
        return {**arguments, "dynamic": sorted(self.dynamic)}

    def replace(self, **changes: Any) -> Kernel:
        """A tensor that was stated to be dense stays so, unless it is given another format."""
        kept = {"name": self.name, "description": self.description, "origin": self.origin}
        arguments = {**self.to_dict(), **kept, **changes}
        if "expr" not in changes:
            arguments = {"dynamic": self.dynamic, "pinned": self.pinned, **arguments}
            if isinstance(formats := arguments["formats"] or {}, Mapping):
                arguments["formats"] = {
                    **dict.fromkeys(self.stated_dense - formats.keys(), "dense"),
                    **formats,
                }
        return Kernel(**arguments)

    @cached_property
    def key(self) -> str:
        """`to_dict` in one spelling. It leaves out the name, `pinned`, `dynamic` and `stated_dense`."""
        return json.dumps(self.to_dict(), sort_keys=True)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Kernel) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        arguments = self.to_dict()
        expr = arguments.pop("expr")
        stated = (f"{name}={value!r}" for name, value in arguments.items() if value not in (None, {}))
        return f"Kernel({expr!r}, {', '.join(stated)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return pickles.reduced("kernel", **self.arguments())

    @staticmethod
    def unpickled(expr: str, **arguments: Any) -> Kernel:
        """It may be a program's statement that reads no tensor, which as text would be refused."""
        first, *others = parse_statements(expr)
        return Kernel(expr if others else first, **arguments)

    @staticmethod
    def _parsed(expr: object) -> tuple[Assignment, ...]:
        return (expr,) if isinstance(expr, Assignment) else parse_statements(fields.text(expr, "expr"))

    def _read_dtypes(self, dtypes: object, statements: Sequence[Assignment]) -> dict[str, str]:
        assigned = [statement.output.tensor for statement in statements]
        parsed = {}
        for tensor, spelling in fields.table(dtypes, "dtypes", "statement", assigned).items():
            with located(f"The dtype of {tensor}"):
                parsed[tensor] = element_type(spelling, "dtype").name
        if parsed and len(statements) == 1:
            raise KernelError("dtypes is for the statements of a program. Give this one its type with dtype.")
        return {tensor: type for tensor, type in parsed.items() if type != self.dtype}

    def _read_statements(self, written: tuple[Assignment, ...]) -> None:
        self.written = written
        self.written = tuple(map(self._checked, written))
        dataflow.check_definitions(self.written)
        self.expr = "; ".join(map(str, self.written))
        require_readable(self.expr, "expression, spelled out,")
        spelled = list(map(self._spelled_out, self.written))
        self.output: Access = spelled[-1].output
        self.accesses = tuple(a for s in spelled for a in s.accesses)
        self.index_arrays: tuple[str, ...] = dataflow.index_arrays_of(self.written)
        self._indices = {*self.index_arrays, *(s.output.tensor for s in self.written if s.gives_index)}
        self.inputs: tuple[str, ...] = dataflow.inputs_of(self.written)
        uses = [access for s in self.written for access in (s.output, *s.uses)]
        self._first_use = {access.tensor: access for access in reversed(uses)}

    def _checked(self, statement: Assignment) -> Assignment:
        with self._within(statement):
            statement.check()
            right = with_whole_products(statement.right, statement.output.loops)
            return typed(Assignment(statement.output, right, statement.adds), self._arithmetic_of(statement))

    def _spelled_out(self, statement: Assignment) -> Assignment:
        with self._within(statement):
            spelled = with_scatter_spelled_out(statement)
        if not statement.gives_index:
            return spelled
        return Assignment(spelled.output, with_exact_index(spelled.right, self._arithmetic_of(statement)))

    def _arithmetic_of(self, statement: Assignment) -> ElementType:
        return TYPES[self.dtypes.get(statement.output.tensor, self.dtype)]

    def _within(self, statement: Assignment) -> AbstractContextManager[None]:
        return located(f"The statement for {statement.output.tensor}") if self.is_program else nullcontext()

    def _numbered(self, loops: object) -> tuple[str, ...]:
        groups = [[self.qualified(s, name) for name in s.variables] for s in self.written]
        used = [variable for group in groups for variable in group]
        if loops is None:
            return tuple(used)
        if not isinstance(loops, list | tuple) or not all(isinstance(loop, str) for loop in loops):
            raise KernelError(f"loops must be a list of names, such as {json.dumps(used)}.")
        # A blocked variable may be listed as its two loops. It then takes the outer one's place.
        outer = {block_loops(variable)[0]: variable for variable in used}
        inner = {block_loops(variable)[1] for variable in used}
        listed = [outer.get(loop, str(loop)) for loop in loops if loop not in inner]
        listed += [variable for variable in self.lookups if variable not in listed]
        if sorted(listed) != sorted(used):
            raise KernelError(
                f"loops lists {', '.join(loops) or 'nothing'}, but must list each of {', '.join(used)} once."
            )
        return tuple(variable for group in groups for variable in sorted(group, key=listed.index))

    def _read_types(self, types: object) -> dict[str, str]:
        parsed = {}
        for tensor, spelling in fields.table(types, "types", "tensor", self.tensors).items():
            with located(f"The type of {tensor}"):
                parsed[tensor] = element_type(spelling).name
                if tensor in self.index_arrays and TYPES[parsed[tensor]].level != 1:
                    raise KernelError(f"It is {parsed[tensor]}, but an index array holds integers.")
        return parsed

    def _require_no_lost_imaginary_part(self) -> None:
        for tensor in (tensor for tensor in self.inputs if self.type_of(tensor).kind == "complex"):
            if real := sorted(type.name for type in self.readers_of(tensor) if type.kind != "complex"):
                raise KernelError(
                    f"{tensor} has the type {self.type_of(tensor)}, whose imaginary part the dtype {real[0]} "
                    'would lose. Use the dtype "c128" or "c64".'
                )

    def _require_recurrence_formats(self) -> None:
        output = self.output
        if blocked := [tensor for tensor, format in self.formats.items() if format.blocked]:
            raise KernelError(f"{blocked[0]} has blocks, which a recurrence cannot follow. Use csr or csc.")
        if (format := self.formats.get(output.tensor)) and (
            not self.pattern or format.pads or not format.buildable
        ):
            raise KernelError(
                f"{output.tensor} is sparse and reads itself, so it needs a format such as csr, and the "
                f"entries of one sparse input with no view, as in {output} = (...) if "
                f"{replace(output, tensor='A')}. The guard may also compare indices."
            )

    def _read_views(self, views: object) -> dict[str, tuple[View, ...]]:
        parsed = {}
        for tensor, steps in fields.table(views, "views", "input", self.inputs).items():
            if chain := fields.views(steps, self._first_use[tensor]):
                self._require_may_have(tensor, "a view")
                parsed[tensor] = chain
        return parsed

    def _read_formats(self, formats: object) -> dict[str, Format | None]:
        parsed = {}
        for tensor, spelling in fields.table(formats, "formats", "tensor", self.tensors).items():
            parsed[tensor] = fields.format(spelling, self._first_use[tensor], self.views.get(tensor, ()))
            if parsed[tensor]:
                self._require_may_have(tensor, "a format")
        return parsed

    def _require_may_have(self, tensor: str, what: str) -> None:
        if tensor in self.index_arrays:
            raise KernelError(f"{tensor} has {what}, but an index array must be a plain array.")
        if tensor in self.inputs and tensor in self.outputs:
            raise KernelError(
                f"{tensor} has {what}, but += adds in place to a plain array. Assign the sum to a new tensor."
            )

    def _read_sizes(self, sizes: object) -> dict[str, int]:
        """Where `j` and `S.j` are both given, the later one counts."""
        if self.is_program:
            sizes = fields.with_dotted_keys(sizes)
        return {
            variable: fields.size(size, name)
            for name, size in fields.table(sizes, "sizes", "loop", list(self.variables_by_name)).items()
            for variable in self.variables_by_name[name]
        }

    def _sizes_by_shortest_name(self) -> dict[str, int]:
        shortest = {}
        for variable, size in self.sizes.items():
            name = next(name for name, group in self.variables_by_name.items() if variable in group)
            agreed = all(self.sizes.get(other) == size for other in self.variables_by_name[name])
            shortest[name if agreed else variable] = size
        return shortest

    @property
    def default_matrix(self) -> str | None:
        """The first sparse input, or else the first index array that could list a matrix's entries."""
        listing = (name for name in self.index_arrays if self.rank(name) in (1, 2))
        return next(iter(self.sparse_inputs), None) or next(listing, None)

    def _read_matrix(self, matrix: object) -> str | None:
        if matrix is None:
            return self.default_matrix
        if matrix == "":
            return None
        fields.require_known(fields.text(matrix, "matrix"), "matrix", "input", self.inputs)
        return str(matrix)

    def _read_pinned(self, order: Sequence[str] | None) -> tuple[str, ...] | None:
        if order and self.is_program:
            raise KernelError("Only a kernel of one statement can be pinned to an order.")
        if order and sorted(order) != sorted(self.loops):
            pinned, loops = ",".join(order), ",".join(self.loops)
            raise KernelError(f"The kernel is pinned to the order {pinned}, but its loops are {loops}.")
        return tuple(order) if order else None

    def _with_conditions_marked(self, statement: Assignment) -> Assignment:
        marked = statement.testing_entries_of(self.sparse_inputs)
        for node in walk(marked.right):
            if isinstance(node, Stored) and self.formats[node.access.tensor].pads:
                raise KernelError(
                    f"{node} is a condition, but its format pads with zeros, so it cannot tell where the "
                    f"entries are. Write {node} != 0, or use a format such as csr."
                )
        for top in (node for node in walk(marked.right) if isinstance(node, Top)):
            for access in accesses(top):
                if access.tensor in self.formats and self.formats[access.tensor].pads:
                    raise KernelError(
                        f"top ranks the entries of {access}, but its format pads with zeros, so it cannot "
                        "tell where they are. Use a format such as csr."
                    )
        return marked

    def _split_statements(self) -> tuple[Kernel, ...]:
        formats = dict(self.formats)
        parts = []
        for statement in self.written:
            tensor = statement.output.tensor
            is_free = tensor in self.intermediates and tensor not in (*formats, *self.stated_dense)
            if is_free and (inferred := self._inferred_format(statement, formats)):
                formats[tensor] = inferred
            with self._within(statement):
                parts.append(self._part(statement, formats))
        return tuple(parts)

    def _inferred_format(self, statement: Assignment, formats: Mapping[str, Format]) -> Format | None:
        if statement.recurs:
            return dataflow.recurrence_format(statement, {*self.sparse_inputs} - {*self.views}, formats)
        return dataflow.inferred_format(statement, formats, self._arithmetic_of(statement))

    def _part(self, statement: Assignment, formats: Mapping[str, Format]) -> Kernel:
        tensors = dict.fromkeys(access.tensor for access in (*statement.uses, statement.output))
        local = {self.qualified(statement, name): name for name in statement.variables}
        stated: dict[str, str | Format] = {**dict.fromkeys(self.stated_dense, "dense"), **formats}
        dtype = self.dtypes.get(statement.output.tensor, self.dtype)
        types = {tensor: self.type_of(tensor).name for tensor in tensors}
        return Kernel(
            # In the part these tensors are inputs, whose accesses as conditions would test for entries.
            statement.testing_values_of(formats.keys() - self.inputs),
            formats={tensor: stated[tensor] for tensor in tensors if tensor in stated},
            sizes={local[variable]: size for variable, size in self.sizes.items() if variable in local},
            loops=[local[variable] for variable in self.variables if variable in local],
            dtype=dtype,
            types={
                t: type for t, type in types.items() if t in (*self.types, *self._indices) or type != dtype
            },
            views={t: [view.to_dict() for view in views] for t, views in self.views.items() if t in tensors},
            matrix=self.matrix if self.matrix in tensors else None,
            dynamic=[local[variable] for variable in self.dynamic if variable in local],
            origin=self.origin,
        )
