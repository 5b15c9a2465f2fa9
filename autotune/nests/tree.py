"""The nest tree: the one description of a schedule, read by the lowering, cost model and MLIR writer."""

from __future__ import annotations

from typing import Literal

from autotune.frozen import cached_property, frozen, replace
from autotune.language.expression import Call, Expression, walk
from autotune.language.extents import Problem
from autotune.language.operators import dearest
from autotune.language.types import ElementType
from autotune.nests.loop import NestLoop
from autotune.nests.values import Element, Storage, call_cost, elements_in, needed_elements


class Node:
    """A frozen dataclass. It keeps what is asked of it, since the trees of a search share most nodes."""

    @property
    def children(self) -> tuple[Nest, ...]:
        return ()

    @cached_property
    def descendants(self) -> tuple[Nest, ...]:
        """In order, each before its children."""
        return tuple(node for child in self.children for node in (child, *child.descendants))

    @cached_property
    def reads(self) -> tuple[Element, ...]:
        return tuple(element for child in self.children for element in child.reads)

    @cached_property
    def updates(self) -> tuple[Update, ...]:
        return tuple(update for child in self.children for update in child.updates)

    @cached_property
    def writes(self) -> tuple[Element, ...]:
        return tuple(element for child in self.children for element in child.writes)


@frozen
class Update(Node):
    """Combines a value into an element, wherever the value is present.

    An element that no update reaches holds the reducer's identity.
    """

    target: Element
    reducer: str
    value: Expression
    type: ElementType
    """Of the arithmetic."""
    resets: bool = False
    """Instead, it sets the element to the identity wherever the value is present."""
    assigns: bool = False
    """Instead, it sets an element of a recurrence to the value, wherever that is present."""
    sweeps: tuple[int, ...] = ()
    """Until fusion, in a recurrence: a number for that, and one for each outer loop that it shares."""
    factored: bool = False
    """Asks that every factor leave the sums that do not change it. A finished tree has done so."""
    nontemporal: bool = False
    """Whole vectors of the target that are stored, and not updated, bypass the caches."""
    clearing_threads: int = 1
    """How many threads clear the target beforehand, or merge their copies of it afterwards."""

    @cached_property
    def reads(self) -> tuple[Element, ...]:
        return tuple(elements_in(self.value))

    @property
    def updates(self) -> tuple[Update, ...]:
        return (self,)

    @property
    def writes(self) -> tuple[Element, ...]:
        return (self.target,)

    @cached_property
    def is_heavy(self) -> bool:
        """Whether it has a function such as exp, and can compute it in vectors."""
        return dearest({call_cost(n, self.type) for n in walk(self.value) if isinstance(n, Call)}) == "heavy"


@frozen
class For(Node):
    loop: NestLoop
    body: Nest
    sweep: Literal["", "forward", "backward", "wavefronts"] = ""
    """How it must run, if its iterations read what others wrote. Only the rows of a wavefront may share."""
    tile: int = 0
    """How many iterations run side by side in the lanes of vectors."""
    jam: int = 0
    """How many iterations share the loops inside."""
    threads: int = 1
    divides: NestLoop | None = None
    """The loop inside whose range the threads share out, if not this one's."""
    trails: int = 0
    """For an outermost loop in a wave: it follows the nest before, so many iterations at a time."""
    vector_bits: int = 0
    """0 is the CPU's width. All loops of an outermost nest have the same."""
    accumulators: int = 1
    """How many successive entries add to different sums. With 1, a long row is summed a vector at a time."""
    prefetch: int = 0
    """How many entries ahead the rows that they pick are fetched."""
    stream: int = 0
    """How many elements ahead the level's own coordinates and values are fetched."""
    gallop: bool = False
    """Whether an intersection searches for the next common coordinate."""
    filters: bool = False
    """Whether levels are scanned, with no window or search. All loops of an outermost nest have the same."""

    @property
    def children(self) -> tuple[Nest, ...]:
        return (self.body,)

    @property
    def runs_in_turn(self) -> bool:
        return self.sweep in ("forward", "backward")

    @cached_property
    def header(self) -> For:
        return replace(self, body=EMPTY)

    @cached_property
    def lookup(self) -> Element | None:
        """The index array that gives the loop its one value, so that the body runs just once."""
        return next((element for element in self._index_arrays if element.is_walked_index), None)

    @cached_property
    def grouping(self) -> Element | None:
        """The index array whose places the loop shares out: each is visited in one iteration."""
        return next((e for e in self._index_arrays if e.levels[0] == self.loop.index and e.array_loops), None)

    @cached_property
    def _index_arrays(self) -> list[Element]:
        """Those whose value the loop is, and without which it has nothing to do."""
        own = [e for e in self.reads if e.is_index_array and e.subscripts[-1] == self.loop.index]
        if not own:
            return []
        inner = {node.loop.name for node in self.descendants if isinstance(node, For)}
        local = {t.name for node in self.descendants if isinstance(node, Sequence) for t in node.temporaries}
        results = [n for n in self.descendants if isinstance(n, Update) and n.target.tensor not in local]
        return [
            element
            for element in dict.fromkeys(own)
            if (inner.isdisjoint if element.is_walked_index else inner.issuperset)(element.array_loops)
            and all(element in needed_elements(update.value) for update in results)
        ]


@frozen
class Sequence(Node):
    """Runs its parts in turn. Its temporaries are made by some parts, read by later ones, and dropped."""

    parts: tuple[Nest, ...]
    temporaries: tuple[Storage, ...] = ()

    @property
    def children(self) -> tuple[Nest, ...]:
        return self.parts


EMPTY = Sequence(())


@frozen
class Copy(Node):
    """Copies a dense tensor into another layout."""

    source: Element
    target: Element
    loops: tuple[NestLoop, ...]
    threads: int = 1
    vector_bits: int = 0
    nontemporal: bool = False

    @cached_property
    def reads(self) -> tuple[Element, ...]:
        return (self.source,)

    @property
    def writes(self) -> tuple[Element, ...]:
        return (self.target,)


@frozen
class Panels(Node):
    """Runs a loop `size` iterations at a time, with copies before and after each such panel."""

    start: str
    """The name by which subscripts refer to the panel's first iteration."""
    size: int
    before: tuple[Copy, ...]
    body: For
    after: tuple[Copy, ...]

    @property
    def children(self) -> tuple[Nest, ...]:
        return (*self.before, self.body, *self.after)


@frozen
class Fallback(Node):
    """The last nest of a tree that has taken zeros for absent values. It seldom runs, so walks stay out."""

    checked: tuple[Storage, ...]
    nests: tuple[Nest, ...]
    """They compute the results of the last phase again, if some checked value is not finite."""
    backups: tuple[Copy, ...] = ()
    """Of the outputs that are added to in place. They run before the phase, and in reverse before `nests`."""


Nest = Update | For | Sequence | Copy | Panels | Fallback


@frozen
class Tree:
    problem: Problem
    nests: tuple[Nest, ...]
    """They run one after another. A temporary that no `Sequence` declares lives through them all."""
