"""Reads the interface of a program from its nest tree."""

from __future__ import annotations

import sys
from collections.abc import Iterable

from autotune.codegen.module import entry_name
from autotune.compiler.lowering.arrays import extent_variable, sample_shape
from autotune.compiler.lowering.known_structure import structure_of
from autotune.compiler.lowering.stages import has_shares, shares_name
from autotune.execution.interface import Interface, Phase, Port
from autotune.execution.shares import Sharing
from autotune.execution.waves import WaveSteps
from autotune.language.formats import Format
from autotune.language.kernel import Kernel
from autotune.loops.ir import Program
from autotune.nests import walking
from autotune.nests.phases import phases, structure_is_fixed
from autotune.nests.picking import row_pickers
from autotune.nests.presence import needs_points
from autotune.nests.tree import For, Nest, Tree
from autotune.nests.values import Element
from autotune.nests.waves import guides, waves
from autotune.storage.packed import index_types


def interface_of(tree: Tree, program: Program) -> Interface:
    kernel = tree.problem.kernel
    inputs = kernel.inputs
    given = [e for e in walking.reads(*tree.nests) if e.storage.role == "input" and e.tensor in inputs]
    given.sort(key=lambda element: inputs.index(element.tensor))
    outputs = _ports((e for e in walking.writes(*tree.nests) if e.storage.role == "output"), kernel)
    variables = {extent_variable(variable): variable for variable in tree.problem.dynamic}
    return Interface(
        tree.problem,
        tuple(buffer.name for buffer in program.parameters),
        tuple(buffer for buffer in program.parameters if buffer.role == "scratch" and buffer.size),
        {var.name: variables[var.name] for var in program.extents},
        _ports(given, kernel),
        tuple(port for port in outputs if port.format is None),
        tuple(_phase(number, nests, kernel) for number, nests in enumerate(phases(tree))),
        {shares_name(tree, wave[0]): _sharing(tree, wave) for wave in waves(tree.nests) if has_shares(wave)},
        max(stage.threads for stage in program.stages),
        row_pickers(tree),
        structure_is_fixed(tree),
        needs_points(tree),
    )


def _sharing(tree: Tree, wave: list[Nest]) -> Sharing | WaveSteps:
    if not isinstance(last := wave[-1], For) or not last.trails:
        return Sharing.of(tree, last)
    by_nest = (filter(None, guides(nest, wave[:place])) for place, nest in enumerate(wave) if place)
    rows = (frozenset((e.tensor, e.subscripts.index(e.levels[0])) for e in own) for own in by_nest)
    return WaveSteps(last.loop.extent, last.trails, tuple(rows))


def _phase(number: int, nests: list[Nest], kernel: Kernel) -> Phase:
    reads = (e for e in walking.reads(*nests) if e.storage.format and e.storage.role == "input")
    reads = (element for element in reads if element.tensor not in kernel.inputs)
    builds = (
        _port(target, kernel, walking.threads(nest))
        for nest in nests
        for target in walking.results(nest).values()
        if target.storage.format
    )
    return Phase(entry_name(number), _ports(reads, kernel), tuple(builds))


def _ports(elements: Iterable[Element], kernel: Kernel) -> tuple[Port, ...]:
    first: dict[str, Element] = {}
    for element in elements:
        first.setdefault(element.storage.name, element)
    return tuple(_port(element, kernel) for element in first.values())


def _port(element: Element, kernel: Kernel, threads: int = 1) -> Port:
    storage, format, sample = element.storage, element.storage.format, sample_shape(element.storage)
    return Port(
        tensor=element.tensor,
        name=storage.name,
        format=format,
        type=storage.type,
        extents=storage.shape,
        index_types=dict(index_types(format, sample)) if format else {},
        largest_shape=_largest_shape(format, sample, kernel.formats.get(element.tensor)) if format else (),
        threads=threads,
        is_added_to=storage.initialised,
        in_order=storage.in_order or storage.inspected,
        pattern=storage.pattern.storage.name if storage.pattern else None,
        structure=structure_of(storage).name if storage.inspected else None,
    )


def _largest_shape(format: Format, sample: tuple[int, ...], asked: Format | None) -> tuple[int, ...]:
    """A width that the kernel itself asks for is never widened: a coordinate past it is refused."""
    largest = [sys.maxsize] * len(sample)
    listing = [level for level in format.levels if not level.dense and not level.within_block]
    if format.coordinate_width == 16 != (asked or format).coordinate_width:
        most = 2**16
    elif not format.coordinate_width and all(level.size(sample) < 2**31 for level in listing):
        most = 2**31 - 1
    else:
        return tuple(largest)
    for level in listing:
        largest[level.dimension] = most * (level.block or 1)
    return tuple(map(max, largest, sample))
