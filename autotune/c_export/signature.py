"""The exported function's parameters, and the structs and conversions that go with them."""

from __future__ import annotations

from collections.abc import Sequence

from autotune import limits
from autotune.c_export.forms import Conversion, Form, Struct
from autotune.c_export.names import Names
from autotune.compiler.describing import interface_of
from autotune.compiler.driver import Generated
from autotune.execution.counts import FIELDS, regions
from autotune.execution.interface import Port
from autotune.execution.sparse_results import SparseResult
from autotune.frozen import replace
from autotune.language import formats
from autotune.language.extents import Problem
from autotune.language.formats import Format
from autotune.loops import arithmetic as a
from autotune.loops.ir import Const, Expr
from autotune.native.arrays import ALIGNMENT

_WORD = 8


class Signature:
    """The inputs' arrays; each output's values, or its struct; any workspace; then any dynamic extents.

    `dynamic` gives the order of the last, by their loops' names.
    """

    def __init__(self, generated: Generated, name: str, dynamic: Sequence[str] = ()) -> None:
        self.name, self.macro, self.problem = name, name.upper(), generated.tree.problem
        self.kernel, self.interface = self.problem.kernel, interface_of(generated.tree, generated.program)
        self.names = Names(name, *map(f"{name}_{{}}".format, ("allocate", "workspace_bytes")))
        self.fixed_extents = {
            self.names.fresh(f"{self.macro}_EXTENT_{loop}"): extent
            for loop, extent in _fixed_extents(self.problem).items()
        }
        groups = _dynamic_groups(self.problem, dynamic)
        self.extents = {self.names.fresh(f"extent.{loop}"): group for loop, group in groups.items()}
        """By parameter, the variables that have this extent."""
        self.symbols = {v: f"(size_t){name}" for name, group in self.extents.items() for v in group}
        self.workspace = self.names.fresh("workspace")

        self.builds = [port for phase in self.interface.phases for port in phase.builds]
        self.appended = [p for p in self.builds if not p.pattern and p.format and regions(p.format)]
        self.wrapped = bool(
            self.interface.phases[1:]
            or self.builds[1:]
            or (self.appended and (self.extents or self.kernel.is_program))
        )
        """Whether the function is in the header, where it can allocate between the object file's phases."""
        self.inputs = {
            port.name: self._parameter(port, port.name)
            for port in self.interface.operands
            if port.tensor not in self.kernel.outputs
        }
        self.outputs: dict[str, Form] = {}
        self.structs: dict[str, Struct] = {}
        """Of the outputs that are not just an array of values."""
        self._add_outputs()
        self.scratch = {buffer.name: buffer for buffer in self.interface.scratch}
        self.guess_bytes = (
            self.wrapped * _WORD * sum(FIELDS * len(self.form(p).counted) for p in self.appended)
        )
        """The workspace starts with the sizes that the sparse results had in the last call."""
        self.has_workspace = bool(self.scratch or self.guess_bytes or self.interface.phases[1:])
        """A temporary calls for one whether it is sparse or dense, so that the parameters are the same."""

    def form(self, port: Port) -> Form:
        return Form(port.tensor, port.format, port.extents, port.type, self.symbols, "", port.in_order)

    def helper(self, suffix: str) -> str:
        return self.names.fresh(f"{self.name}_{suffix}")

    def struct(self, form: Form, label: str, appended: bool = False) -> Struct:
        reserve = self.helper(f"{label}reserve") if appended else ""
        return Struct(form.named(""), self.helper(f"{label}result"), self.helper(f"{label}free"), reserve)

    def pattern_input(self, result: Port) -> Form | None:
        """The input whose entries a sparse result has, at first or second hand."""
        built = [port for port in self.builds if port.name == result.pattern]
        return self.pattern_input(built[0]) if built else self.inputs.get(result.pattern or "")

    def _parameter(self, port: Port, label: str) -> Form:
        # The suffixes keep a tensor called `int` or `I` from being a keyword or a macro.
        form = self.form(port)
        return form.named(self.names.fresh_prefix(label, form.types))

    def _add_outputs(self) -> None:
        ports = {port.tensor: port for port in (*self.interface.dense_outputs, *self.builds)}
        growing = [
            tensor
            for tensor in self.kernel.outputs
            if (port := ports[tensor]) in self.appended or (port.pattern and not self.pattern_input(port))
        ]
        for tensor in self.kernel.outputs:
            port, form = ports[tensor], self.form(ports[tensor])
            if tensor not in growing:
                self.outputs[tensor] = self._parameter(port, tensor)
                continue
            copied = self.wrapped and (port.pattern or SparseResult.needs_converting(port, self.kernel))
            if copied:
                declared = {"format": self.kernel.formats[tensor], "type": self.kernel.type_of(tensor)}
                form = replace(form, in_order=True, **declared)  # type: ignore[arg-type]
            label = f"{tensor}_" if growing[1:] else ""
            self.structs[tensor] = self.struct(form, label, appended=not copied)
            self.outputs[tensor] = form.named(f"{self.names.fresh(f'{label}result')}->")

    @property
    def parameters(self) -> dict[str, str]:
        """Each one's declaration, by its name."""
        declared = {k: v for form in self.inputs.values() for k, v in form.declarations("const ").items()}
        for tensor, form in self.outputs.items():
            if struct := self.structs.get(tensor):
                declared[self.pointer(tensor)] = f"struct {struct.name} *{self.pointer(tensor)}"
            else:
                values = form.arrays["values"]
                declared[values] = form.declarations()[values]
        if self.has_workspace:
            declared[self.workspace] = f"void *{self.workspace}"
        return declared | {name: f"int64_t {name}" for name in self.extents}

    def pointer(self, tensor: str) -> str:
        """The parameter that points to an output's struct."""
        return self.outputs[tensor].prefix.removesuffix("->")

    @property
    def largest_extents(self) -> dict[str, int]:
        """By parameter: beyond these, coordinates would not fit the types that the code was made for."""
        largest = dict.fromkeys(self.symbols, limits.MAX_EXTENT)
        reads = (port for phase in self.interface.phases for port in phase.reads)
        for form in (*self.inputs.values(), *self.outputs.values(), *map(self.form, (*self.builds, *reads))):
            for depth, most in form.most_coordinates.items():
                spec = form.levels[depth].spec
                if (symbol := form.extents[spec.dimension].symbol) and not spec.within_block:
                    largest[symbol] = min(largest[symbol], most * (spec.block or 1))
        return {name: min(largest[v] for v in group) for name, group in self.extents.items()}

    def scratch_offsets(self) -> tuple[dict[str, Expr], Expr]:
        """Where each scratch array starts, on a cache line, and where they end. The extents come first."""
        offsets, end = {}, a.expr(0)
        sizes = {"": Const(_WORD * len(self.extents))} | {
            name: a.multiply(buffer.size or 0, buffer.element_bytes) for name, buffer in self.scratch.items()
        }
        for name, size in sizes.items():
            offsets[name], end = end, a.add(end, a.multiply(a.rounded_up(size, ALIGNMENT), ALIGNMENT))
        return {name: offsets[name] for name in self.scratch}, end

    @property
    def workspace_bytes(self) -> Expr:
        """One more cache line lets the entry align any workspace."""
        return a.add(self.scratch_offsets()[1], self.guess_bytes + ALIGNMENT)

    def packers(self) -> dict[str, list[Conversion]]:
        """For each sparse input and index array, one into each of its forms."""
        packers: dict[str, list[Conversion]] = {}
        for form in (form for form in self.inputs.values() if form.format):
            own = packers.setdefault(form.tensor, [])
            label = f"{form.tensor}_form{len(own) + 1}"
            struct = Struct(form.named(""), self.helper(label), self.helper(f"free_{label}"))
            source = replace(form, format=self._given_format(form), prefix="")
            own.append(Conversion(self.helper(f"pack_{label}"), source, struct, checks=True))
        return packers

    def _given_format(self, form: Form) -> Format:
        if form.is_index_array:
            return formats.index_format(range(len(form.extents)), 8 * self.kernel.type_of(form.tensor).size)
        return formats.CSR if len(form.extents) == 2 else self.kernel.formats[form.tensor]

    def slicer(self) -> Conversion | None:
        """For rows that are sorted in windows: from CSR, or from CSC where the columns are outermost."""
        for form in self.inputs.values():
            if form.format and form.levels[0].window not in (1, None):
                struct = Struct(form.named(""), self.helper("sliced"), self.helper("free_sliced"))
                source = replace(form, format=formats.CSR.permuted(form.format.dimensions), prefix="")
                return Conversion(self.helper("slice"), source, struct, checks=True)
        return None


def _fixed_extents(problem: Problem) -> dict[str, int]:
    """In a program, a loop also goes by its own name, if that has one extent in all statements."""
    kernel = problem.kernel
    named = {**kernel.variables_by_name, **{variable: [variable] for variable in kernel.variables}}
    return {
        name: problem.extents[next(iter(variables))]
        for name, variables in named.items()
        if problem.dynamic.isdisjoint(variables) and len({problem.extents[v] for v in variables}) == 1
    }


def _dynamic_groups(problem: Problem, names: Sequence[str]) -> dict[str, frozenset[str]]:
    """The sets of dynamic variables that have one extent, each by a name for it."""
    kernel, groups = problem.kernel, dict[str, frozenset[str]]()
    for name in (*names, *kernel.variables_by_name, *kernel.variables):
        variables = [v for v in kernel.variables if v in kernel.variables_named([name], "dynamic")]
        for variable in (v for v in variables if v in problem.dynamic):
            if not any(variable in group for group in groups.values()):
                group = problem.with_dynamic([variable]).dynamic
                groups[name if group.issuperset(variables) else variable] = group
    return groups
