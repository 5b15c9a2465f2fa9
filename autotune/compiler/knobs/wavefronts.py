"""The knob `wavefronts`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, product

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.jam import Jam
from autotune.compiler.knobs.knob import Knob, Options, PlanningContext
from autotune.compiler.knobs.stream import Stream
from autotune.compiler.knobs.tile import Tile
from autotune.compiler.knobs.triangles import Triangles, in_parts
from autotune.frozen import frozen, replace
from autotune.levels.sliced import sliced_format
from autotune.levels.wavefronts import fetches_ahead
from autotune.nests import walking
from autotune.nests.tree import For, Nest, Tree, Update
from autotune.nests.values import Element, needed_elements
from autotune.storage.sweep_statistics import WAVEFRONT_HEIGHTS

_SPELLING = re.compile(r"(window|whole)\((1|2|4|8|16)\)")
_KINDS = {"window": "wavefronts", "whole": "whole_wavefronts"}
_STRICT_PARTS = {"forward": "<", "backward": ">"}


@frozen
class Wavefronts(Knob):
    """Runs the rows of a sweep by wavefront, in slices whose rows do not depend on each other.

    The wavefronts are those of each `window` of rows or, for threads to share, of the `whole` matrix.
    """

    slices: str

    name = "wavefronts"
    example = "window(4)"
    unset = ""

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        spelled = _SPELLING.fullmatch(self.slices)
        self.require(spelled, "it takes window(h) or whole(h), with h a power of two up to 16")
        assert spelled
        nests: list[Nest] = []
        for run in _runs(tree):
            triangles = _triangles(run)
            nests += (
                _sliced(n, triangles, _KINDS[spelled[1]], int(spelled[2])) if triangles else n for n in run
            )
        self.require(
            tuple(nests) != tree.nests,
            "it takes triangles, and an outermost sweep in which each row sums over one strict triangle",
        )
        return replace(tree, nests=tuple(nests))

    @classmethod
    def options(cls, tree: Tree, context: PlanningContext) -> Options:
        """They bring `triangles`, which alone gains nothing while each row waits for the one before."""
        if not (context.bound and any(update.sweeps for update in walking.updates(*tree.nests))):
            return
        parted = in_parts(tree)
        needed = () if parted.nests == tree.nests else (Triangles(),)
        sweeps = [walking.perfect(run[0])[0][0].loop.name for run in _runs(parted) if _triangles(run)]
        for scope in ("window", "whole")[: 1 + (context.threads > 1)] if sweeps else ():
            yield *needed, cls(f"{scope}(1)")
            for height, strip in product(WAVEFRONT_HEIGHTS[1:], (Tile, Jam)):
                option = *needed, cls(f"{scope}({height})"), *(strip(loop, height) for loop in sweeps)
                yield option
                # Past the caches, the rows' new order gains only if the vectors are fetched ahead.
                if fetches_ahead(scope == "window", height):
                    yield (*option, Stream(Stream.example))


def _runs(tree: Tree) -> Iterator[list[Nest]]:
    """The nests of each recurrence, and those between."""
    return (list(run) for _, run in groupby(tree.nests, lambda nest: walking.perfect(nest)[1].sweeps[:1]))


def _triangles(nests: Sequence[Nest]) -> set[Element]:
    """The accesses whose entries are all the dependences between the rows. Empty if they are not."""
    chains = [walking.perfect(nest) for nest in nests]
    updates = [update for _, update in chains]
    if len({update.sweeps[:2] for update in updates}) > 1 or len(updates[0].sweeps) < 2:
        return set()
    sweep, output = chains[0][0][0], next(update.target for update in updates if update.assigns)
    # A row may be computed twice, so none may add to what another reads.
    if not sweep.sweep or output.storage.format or any(not _is_of_its_row(u, output) for u in updates):
        return set()
    row, found = sweep.loop.index, set()
    for around, update in chains:
        for read in (element for element in update.reads if element.tensor == output.tensor):
            if (column := read.subscripts[output.subscripts.index(row)]) == row:
                continue
            listing = {element for element in update.reads if column.bare in element.listed_loops}
            matrix = next((e for e in needed_elements(update.value) if e.levels == (row, column)), None)
            is_swept = any(outer.sweep and outer.loop.index == column for outer in around)
            if not (matrix and matrix.storage.format) or listing != {matrix} or is_swept:
                return set()
            if matrix.storage.format.part != _STRICT_PARTS.get(sweep.sweep):
                return set()
            found.add(matrix)
    return found if len({matrix.storage for matrix in found}) == 1 else set()


def _is_of_its_row(update: Update, output: Element) -> bool:
    return update.target.subscripts == output.subscripts and (
        update.assigns or not update.target.storage.recurs
    )


def _sliced(nest: Nest, triangles: set[Element], kind: str, height: int) -> Nest:
    def sliced(element: Element) -> Element:
        if element not in triangles or not (old := element.storage.format):
            return element
        if any(e != element and element.levels[1].bare in e.listed_loops for e in nest.reads):
            return element
        format = replace(sliced_format(old.dimensions, height, kind), part=old.part)
        return element.stored_in(replace(element.storage, format=format))

    assert isinstance(nest, For)
    return walking.map_reads(replace(nest, sweep="wavefronts"), sliced)
