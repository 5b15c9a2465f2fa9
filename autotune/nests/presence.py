"""Decides how each sparse result is built, and which dense temporaries must record where they are absent."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from autotune.frozen import replace
from autotune.language import formats
from autotune.language.absence import Present, absence_causes
from autotune.language.conversions import typed_nodes
from autotune.language.expression import Call, Expression, Guard, Number, Product, Stored
from autotune.language.formats import Format
from autotune.language.operators import OPERATORS, REDUCERS
from autotune.nests import walking
from autotune.nests.tree import Nest, Sequence, Tree, Update
from autotune.nests.values import Element, Exists, always_present, factors, needed_elements


def with_presence(tree: Tree, assumed: Collection[str] = ()) -> Tree:
    """The `assumed` temporaries are taken to be present everywhere."""
    partial = _partial_temporaries(tree, assumed)
    results = {name: target for nest in tree.nests for name, target in walking.results(nest).items()}
    for target in (target for target in results.values() if target.storage.format):
        tree = _with_sparse_result(tree, target, partial)
    flagged: set[str] = set()
    for update in reversed(walking.updates(*tree.nests)):
        written = update.target.storage
        wanted = written.name in flagged or (written.format is not None and written.pattern is None)
        flagged |= {e.tensor for e in observed(update.value, update, wanted, wanted) if e.tensor in partial}
    storages = {target.storage for target in walking.writes(*tree.nests) if target.tensor in flagged}
    return walking.with_storages(tree, {old: replace(old, flagged=True) for old in storages})


def needs_points(tree: Tree) -> bool:
    """Whether an empty loop could leave a temporary absent that the tree takes for present."""
    return not tree.problem.may_have_empty_loop and any(
        target.storage.role == "temporary" for target in walking.writes(*tree.nests)
    )


def _partial_temporaries(tree: Tree, assumed: Collection[str]) -> set[str]:
    """The dense temporaries in which a reader could meet an absent element."""
    empty = tree.problem.may_have_empty_loop
    partial: set[str] = set()
    for update in walking.updates(*tree.nests):
        target = update.target
        if (
            target.storage.role != "temporary"
            or target.storage.format
            or target.storage.recurs
            or update.resets
        ):
            continue
        if REDUCERS[update.reducer].skips_absent and target.tensor not in assumed:
            producers = [u for u in walking.updates_of(target.tensor, *tree.nests) if not u.resets]
            partial.discard(target.tensor)
            if empty or not any(always_present(u.value, target.storage.masks, partial) for u in producers):
                partial.add(target.tensor)
    return partial


def observed(node: Expression, update: Update, matters: bool, structural: bool) -> Iterator[Element]:
    """The elements whose absence has another effect than a zero. `matters` says if the node's own has.

    It has where it decides an entry of a sparse result (`structural`), or keeps a NaN out of a product.
    """
    if isinstance(node, Element):
        if structural or matters:
            yield node
    elif isinstance(node, Exists):
        yield from observed(node.access, update, True, True)
    # A false condition and an absent one have the same effect.
    elif not isinstance(node, Guard) and type(node) is not Stored:
        causes = {id(child) for group in absence_causes(node) for child in group}
        for child in node.children:
            passed_on = id(child) in causes and not _is_filled(node)
            risky = passed_on and _rounds(update) and _could_be_nan(node, child)
            yield from observed(child, update, risky or (matters and passed_on), structural and passed_on)
    elif isinstance(node, Guard):
        yield from observed(node.condition, update, False, False)
        for test in _presence_tests(node.condition):
            yield from observed(test, update, matters, structural)


def _presence_tests(condition: Expression) -> list[Expression]:
    if isinstance(condition, Call) and condition.operator in ("and", "or"):
        return [test for argument in condition.arguments for test in _presence_tests(argument)]
    return [condition] if isinstance(condition, Present) else []


def _rounds(update: Update) -> bool:
    return not all(type.exact for _, type in typed_nodes(update.value, update.type))


def _is_filled(node: Expression) -> bool:
    """Whether it is a sum with a number, which is never absent."""
    return not isinstance(node, Product | Call) and any(isinstance(child, Number) for child in node.children)


def _could_be_nan(node: Expression, absent: Expression) -> bool:
    """Whether the node could be NaN, were a zero to stand in for this child."""
    if isinstance(node, Call) and not (row := OPERATORS[node.operator]).gives_truth:
        # As in 0 // 0 and 0 % 0.
        return any(node.arguments[needed] is absent for needed in row.needs)
    others = [factor for factor in factors(node) if factor is not absent] if isinstance(node, Product) else []
    return any(
        not (isinstance(f, Guard) or (isinstance(f, Number) and f.value - f.value == 0)) for f in others
    )


def _with_sparse_result(tree: Tree, target: Element, partial: Collection[str]) -> Tree:
    """Puts the nests that build the target in one, and turns its readers' storage into inputs."""
    old, format = target.storage, target.storage.format
    assert format
    building = [nest for nest in tree.nests if walking.updates_of(target.tensor, nest)]
    nest = Sequence(tuple(building)) if building[1:] else building[0]
    adds = REDUCERS[walking.updates_of(target.tensor, nest)[0].reducer].skips_absent
    if not (adds or old.recurs) and not _opens_with_its_levels(nest, target):
        # A list of entries is merged by adding them up.
        dense = replace(old, format=None)
        return walking.with_nests(
            tree,
            lambda n: walking.map_elements(
                n, lambda e: e.stored_in(dense) if e.tensor == target.tensor else e
            ),
        )
    if old.recurs:
        new = replace(old, pattern=(guard := _own_pattern(nest)), format=_with_widths_of(guard, format))
    elif adds and (pattern := _pattern(nest, target, partial, tree.problem.kernel.views)):
        new = replace(old, pattern=pattern, format=pattern.storage.format)
    elif _opens_with_its_levels(nest, target):
        new = old
    else:
        new = replace(old, format=formats.coo(format.rank, soa=True), in_order=False)
    built = walking.map_elements(nest, lambda e: e.stored_in(new) if e.tensor == target.tensor else e)

    def as_input(element: Element) -> Element:
        if element.tensor != target.tensor:
            return element
        wanted = element.storage.format
        same = wanted and new.format and wanted.levels == new.format.levels
        storage = replace(element.storage, role="input", format=new.format if same else wanted)
        return replace(element, storage=storage)

    last = max(place for place, other in enumerate(tree.nests) if other is building[-1])
    before = [other for other in tree.nests[:last] if not walking.updates_of(target.tensor, other)]
    after = [walking.map_reads(other, as_input) for other in tree.nests[last + 1 :]]
    return replace(tree, nests=(*before, built, *after))


def _own_pattern(recurrence: Nest) -> Element:
    """The guard of the first piece of its output, which is what orders the levels."""
    finals = (u for u in walking.updates(recurrence) if u.assigns and u.target.storage.format)
    guards = (
        factor.condition.access
        for update in finals
        for factor in factors(update.value)
        if isinstance(factor, Guard) and type(factor.condition) is Stored
        if isinstance(factor.condition.access, Element)
        and factor.condition.access.levels == update.target.levels
    )
    return next(guard for guard in guards if isinstance(guard, Element))


def _with_widths_of(pattern: Element, format: Format) -> Format:
    assert pattern.storage.format
    return replace(format, coordinate_width=pattern.storage.format.coordinate_width)


def _pattern(nest: Nest, target: Element, partial: Collection[str], views: Collection[str]) -> Element | None:
    first, *others = walking.updates_of(target.tensor, nest)
    format = target.storage.format
    assert format
    for element in needed_elements(first.value) if not others and format.levels[-1].unique else ():
        own = element.storage
        if (
            own.format
            and own.role == "input"
            and not element.is_index_array
            and own.format.levels == format.levels
            # The result would take on the operand's smaller form of values with its format.
            and not (own.format.values or own.format.restored)
            and element.subscripts == target.subscripts
            and element.tensor not in views
            and always_present(first.value, [element], partial)
        ):
            return element
    return None


def _opens_with_its_levels(nest: Nest, target: Element) -> bool:
    """Whether entries come in storage order, but for the last level, which a workspace can gather."""
    wanted = list(dict.fromkeys(loop for index in target.levels[:-1] for loop in index.loops))
    return [outer.loop.name for outer in walking.opening(nest, target)][: len(wanted)] == wanted
