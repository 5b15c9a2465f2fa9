"""What compiled code asks of its caller: which arrays and extents, and what to do between its phases."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from autotune.compiler.lowering.arrays import extent_variable, sample_shape
from autotune.compiler.lowering.stages import shares_name
from autotune.compiler.shares import Sharing
from autotune.language import Format
from autotune.language.extents import Problem
from autotune.language.types import ElementType
from autotune.loops.ir import Buffer, Program
from autotune.nests import walking
from autotune.nests.phases import phases, structure_is_fixed
from autotune.nests.tree import Nest, Tree
from autotune.nests.values import Element, Storage
from autotune.storage.packed import index_types


@dataclass(frozen=True)
class Port:
    """A tensor's arrays, as the code reads or writes them. Their buffers' names start with the storage's."""

    tensor: str
    storage: Storage
    threads: int = 1
    """How many write it."""

    @property
    def format(self) -> Format | None:
        return self.storage.format

    @property
    def type(self) -> ElementType:
        return self.storage.type

    def shape(self, symbols: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(extent.value(symbols) for extent in self.storage.shape)

    @property
    def rests_on_values(self) -> bool:
        """Whether its format holds only some of the values that its type has."""
        return bool(self.format and (self.format.values or self.format.triangle))


@dataclass(frozen=True)
class Phase:
    reads: tuple[Port, ...]
    """The sparse results of earlier phases that it reads."""
    builds: tuple[Port, ...]
    """Its own sparse results."""


@dataclass(frozen=True)
class Interface:
    problem: Problem
    buffers: tuple[Buffer, ...]
    extents: tuple[str, ...]
    """The names of the code's variables for them."""
    operands: tuple[Port, ...]
    dense_outputs: tuple[Port, ...]
    phases: tuple[Phase, ...]
    sharing: Mapping[str, Sharing]
    """By the name of the buffer that takes the shares."""
    threads: int
    structure_is_fixed: bool

    @staticmethod
    def of(tree: Tree, program: Program) -> Interface:
        inputs = tree.problem.kernel.inputs
        given = [e for e in walking.reads(*tree.nests) if e.storage.role == "input" and e.tensor in inputs]
        given.sort(key=lambda element: inputs.index(element.tensor))
        outputs = _ports([e for e in walking.writes(*tree.nests) if e.storage.role == "output"])
        return Interface(
            tree.problem,
            program.parameters,
            tuple(var.name for var in program.extents),
            _ports(given),
            tuple(port for port in outputs if port.format is None),
            tuple(_phase(nests, inputs) for nests in phases(tree)),
            {
                shares_name(tree, nest): Sharing.of(tree, nest)
                for nest in tree.nests
                if walking.threads(nest) > 1
            },
            max(stage.threads for stage in program.stages),
            structure_is_fixed(tree),
        )

    def extent_values(self, problem: Problem) -> dict[str, int]:
        """By the names in `extents`, for the problem that a call's operands make."""
        return {extent_variable(symbol): problem.extents[symbol] for symbol in problem.dynamic}

    def serves(self, problem: Problem) -> bool:
        """Whether the indices of a problem with other extents fit the widths that the code was made for."""
        if problem.extents == self.problem.extents:
            return True
        ports = (*self.operands, *(port for phase in self.phases for port in (*phase.reads, *phase.builds)))
        return all(_indices_fit(port, port.shape(problem.extents), problem) for port in ports)


def _ports(elements: list[Element]) -> tuple[Port, ...]:
    ports: dict[str, Port] = {}
    for element in elements:
        ports.setdefault(element.storage.name, Port(element.tensor, element.storage))
    return tuple(ports.values())


def _phase(nests: list[Nest], inputs: tuple[str, ...]) -> Phase:
    reads = _ports([e for e in walking.reads(*nests) if e.storage.format and e.tensor not in inputs])
    builds = (
        Port(target.tensor, target.storage, walking.threads(nest))
        for nest in nests
        for target in walking.results(nest).values()
        if target.storage.format
    )
    return Phase(reads, tuple(builds))


def _indices_fit(port: Port, shape: tuple[int, ...], problem: Problem) -> bool:
    if (format := port.format) is None:
        return True
    asked = problem.kernel.formats.get(port.tensor, format).coordinate_width
    narrowed = format.coordinate_width == 16 != asked
    if narrowed and any(level.size(shape) > 2**16 for level in format.levels if not level.dense):
        return False
    return index_types(format, shape) == index_types(format, sample_shape(port.storage))
