"""Derives one program for all of a kernel's gradients. It computes again what was not saved for it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from autotune import limits
from autotune.differentiation.constants import Ones, Readers, with_extents_settled
from autotune.differentiation.flattening import Flattened
from autotune.differentiation.program import Extent, Pattern, Seen, indexed, renamed
from autotune.differentiation.recurrences import passed_back
from autotune.differentiation.saving import following_saved_patterns, saved_formats
from autotune.differentiation.scatters import unshadowed
from autotune.differentiation.terms import ONE, ZERO, ChainRule, Term, guarded, summed, unguarded
from autotune.differentiation.uniform import gradient_type, ordered_as_reals
from autotune.errors import KernelError, located
from autotune.frozen import frozen, replace
from autotune.language.expression import (
    Access,
    Call,
    Expression,
    LoopIndex,
    Number,
    Reduction,
    Stored,
    accesses,
    add,
    loops_of,
    multiply,
    negate,
)
from autotune.language.fields import require_known
from autotune.language.formats import Format, of_kinds
from autotune.language.index import Index
from autotune.language.kernel import Kernel
from autotune.language.statement import Assignment
from autotune.language.types import ElementType
from autotune.language.views import Reshape

# A longer sum is split over statements. This leaves room for vectors of ones.
_MOST_ACCESSES = limits.MAX_OPERANDS - 4


@frozen
class Gradient:
    """A derived kernel, and what its tensors stand for. The four tables of inputs list all that it has."""

    kernel: Kernel
    operands: dict[str, str]
    """For each of these inputs, the input of the differentiated kernel that it takes."""
    saved: tuple[str, ...]
    """The inputs that are intermediates of the differentiated kernel, under their own names."""
    seeds: dict[str, str]
    """For each of these inputs, the output whose gradient it takes, in that output's format."""
    constants: dict[str, Ones | Readers]
    results: dict[str, str]
    """For each output, the input whose gradient it is. A sparse input's is on that input's pattern."""


def derive(
    kernel: Kernel,
    inputs: Collection[str],
    outputs: Collection[str] | None = None,
    saved: Collection[str] = (),
) -> Gradient | None:
    """The gradients of these inputs, from those of these outputs. None if they are all zero.

    The kernel must have no `+=`: see `without_targets`. The `saved` intermediates must be among `saveable`.
    """
    assert not any(statement.adds for statement in kernel.statements)
    for name in inputs:
        require_known(name, "inputs", "input", kernel.inputs)
        if name in kernel.formats and kernel.formats[name].pads:
            raise KernelError(f"The format of {name} pads with zeros, so its gradient would have no pattern.")
    wanted = [name for name in kernel.inputs if name in inputs and not kernel.type_of(name).exact]
    if (type := gradient_type(kernel, wanted)) is None:
        return None
    with located(f"The gradient of {', '.join(wanted)}"):
        return _Derivation(kernel, wanted, type).run(kernel.outputs if outputs is None else outputs, saved)


@frozen
class _Share:
    """What one access adds to its tensor's gradient: `term`, at each point of the loops in `scope`."""

    access: Access
    term: Term
    scope: tuple[str, ...]


class _Derivation:
    def __init__(self, kernel: Kernel, wanted: Sequence[str], type: ElementType) -> None:
        self._kernel, self._wanted, self._type = kernel, wanted, type
        flat = Flattened(kernel, wanted, type)
        self._program, self._varying, self._own_types = flat.program, flat.varying, flat.own_types
        self._steps = flat.steps
        self._is_complex = type.kind == "complex"
        self._shares: dict[str, list[_Share]] = defaultdict(list)
        self._formats: dict[str, Format] = dict(kernel.formats)
        stored = {name: kernel.type_of(name) for name in kernel.tensors}
        self._types = {name: own.name for name, own in stored.items() if name in kernel.types or own != type}
        self._operands = {name: name for name in kernel.inputs}
        self._gathered: dict[str, str] = {}
        """By each scatter of a share, the tensor whose gather it undoes."""
        self._constants: dict[str, Ones | Readers] = {}

    def run(self, outputs: Collection[str], saved: Collection[str]) -> Gradient | None:
        program, seeds = self._program, {}
        forward = list(program.statements.values())
        for output in (
            program.whole(s.output) for s in forward if s.output.tensor in self._varying.intersection(outputs)
        ):
            seed = replace(output, tensor=self._stored_like(output.tensor, f"d{output.tensor}"))
            seeds[seed.tensor] = output.tensor
            self._shares[output.tensor].append(_Share(output, Term((seed,)), output.loops))
        for statement in reversed(forward):
            if recurrence := self._steps.get(statement.output.tensor):
                self._solve_transposed(recurrence, statement.output)
            if self._shares[statement.output.tensor] and not statement.recurs:
                for share in self._with_common_sums(list(self._through(statement))):
                    self._shares[share.access.tensor].append(self._scattered(share))
        results = {self._input_gradient(name): name for name in self._wanted if self._shares[name]}
        return self._finished(seeds, results, saved) if results else None

    def _solve_transposed(self, recurrence: Assignment, step: Access) -> None:
        """Gives one step of the recurrence the total gradient of its output."""
        output = recurrence.output
        if self._shares[output.tensor]:
            total = replace(output, tensor=self._program.new_tensor(f"d{output.tensor}_total"))
            self._shares[output.tensor] += (
                _Share(*own) for own in passed_back(recurrence, total, self._is_complex)
            )
            self._program.assign(total, self._total(output, ()))
            self._shares[step.tensor].append(_Share(step, Term((total,)), step.loops))

    def _stored_like(self, tensor: str, stem: str) -> str:
        name = self._program.new_tensor(stem, sparse_input=tensor in self._kernel.formats)
        if tensor in self._kernel.formats:
            self._formats[name] = self._kernel.formats[tensor]
        if tensor in self._types:
            self._types[name] = self._types[tensor]
        return name

    def _scattered(self, share: _Share) -> _Share:
        """The gradient of a gather is a scatter, which is a statement of its own."""
        access, program = share.access, self._program
        if not access.lookups:
            return share
        own = (each for i in access.subscripts for each in ([i] if i.lookup else map(Index.of, i.loops)))
        part = Access(program.new_tensor(f"d{access.tensor}_met"), tuple(dict.fromkeys(own)))
        dimensions = {i.lookup: access.subscripts.index(i) for i in access.subscripts if i.lookup}
        program.scatters(
            part, {lookup: self._extent_of(access.tensor, d) for lookup, d in dimensions.items()}
        )
        value = unshadowed(share.term.where(*program.pattern(access)).expression, part.loops, program)
        program.assign(part, summed(value, [loop for loop in share.scope if loop not in part.loops]))
        whole, self._gathered[part.tensor] = program.whole(part), access.tensor
        loops = dict(zip(part.subscripts, whole.subscripts))
        place = Access(
            access.tensor, tuple(loops[index] if index.lookup else index for index in access.subscripts)
        )
        return _Share(place, Term((whole,)), whole.loops)

    def _extent_of(self, tensor: str, dimension: int) -> Extent:
        """As the expression sees it."""
        if tensor not in self._program.statements:
            return Seen(tensor, dimension) if tensor in self._kernel.views else (tensor, dimension)
        whole = self._program.whole(self._program.statements[tensor].output)
        return self._program.extents[whole.loops[dimension]]

    def _through(self, statement: Assignment) -> Iterator[_Share]:
        output, scope = statement.output, statement.output.loops
        value, conditions = unguarded(statement.right)
        known = self._steps[output.tensor].output if output.tensor in self._steps else output
        is_exact_copy = isinstance(value, Call) and known.tensor not in self._types and not output.lookups
        rule = ChainRule(self._varying, self._is_complex, {value: known} if is_exact_copy else {})
        total = self._intermediate_gradient(self._program.whole(output))
        gradient = Term((replace(output, tensor=total.tensor),)).where(*conditions)
        if isinstance(value, Reduction):
            gradient = rule.scaled(gradient, self._by_body(value, output))
            scope, value = tuple(dict.fromkeys((*scope, *value.loops))), value.body
        return (_Share(access, term, scope) for access, term in rule.shares(value, gradient))

    def _by_body(self, reduction: Reduction, result: Access) -> Expression:
        """The derivative of a reduction by its body at one point."""
        value, conditions = unguarded(reduction.body)

        def over(stem: str, reducer: str, body: Expression, condition: Expression) -> Access:
            whole = Reduction(reducer, reduction.loops, guarded(body, [*conditions, condition]))
            program, name = self._program, f"{result.tensor}_{stem}"
            if result.free_loops.isdisjoint(reduction.loops):
                return program.named(name, whole, program.pattern(result))
            scatter = replace(result, tensor=program.new_tensor(name))
            extents = {
                i.lookup: self._extent_of(result.tensor, d)
                for d, i in enumerate(result.subscripts)
                if i.lookup
            }
            program.scatters(scatter, extents)
            return program.assign(scatter, whole)

        if reduction.reducer == "sum":
            return ONE
        if reduction.reducer in ("min", "max"):
            wins = Call("==", (value, result))
            return guarded(Call("/", (ONE, over("ties", "sum", ONE, wins))), [wins])
        zero, nonzero = Call("==", (value, ZERO)), Call("!=", (value, ZERO))
        zeros, rest = over("zeros", "sum", ONE, zero), over("rest", "prod", value, nonzero)
        # This factor is zero, but its own derivative is not.
        other_zero = add([over("zero", "sum", value, zero), negate(value)])
        return add(
            [
                guarded(Call("/", (result, value)), [nonzero]),
                guarded(rest, [zero, Call("==", (zeros, ONE))]),
                guarded(multiply([rest, other_zero]), [zero, Call("==", (zeros, Number(2)))]),
            ]
        )

    def _with_common_sums(self, shares: Sequence[_Share]) -> Iterator[_Share]:
        """Names each inner sum that several shares have. In `E[i,k] * V[k,j] / z[i]`, those of E and z do."""
        inner_sums = [self._inner_sum(share) for share in shares]
        uses = Counter(inner_sums)
        for share, inner in zip(shares, inner_sums):
            if inner is None or uses[inner] == 1:
                yield share
                continue
            loops = inner[0].loops
            outer = [factor for factor in share.term.factors if factor.free_loops.isdisjoint(loops)]
            term = Term((self._program.named("dot", *inner), *outer), share.term.conditions)
            yield _Share(share.access, term, tuple(loop for loop in share.scope if loop not in loops))

    def _inner_sum(self, share: _Share) -> tuple[Reduction, Pattern] | None:
        """The sum over the share's dense loops, and where it is needed."""
        term = share.term
        pattern = self._program.pattern(term.expression, share.access)
        outer = {loop for part in (share.access, *pattern, *term.conditions) for loop in part.free_loops}
        loops = tuple(loop for loop in share.scope if loop not in outer)
        factors = [factor for factor in term.factors if not factor.free_loops.isdisjoint(loops)]
        if not factors:
            return None
        inner = Reduction("sum", loops, multiply(factors))
        return inner, self._program.projected(pattern, inner.free_loops)

    def _intermediate_gradient(self, output: Access) -> Access:
        pattern = self._program.projected(self._program.pattern(output), output.free_loops)
        total = self._total(output, pattern)
        if isinstance(total, Access) and total.subscripts == output.subscripts:
            return total
        name = self._program.new_tensor(f"d{output.tensor}")
        return self._program.assign(replace(output, tensor=name), guarded(total, pattern))

    def _input_gradient(self, tensor: str) -> str:
        kernel, place = self._kernel, self._whole(tensor)
        pattern: Pattern = ()
        if tensor in kernel.formats:
            unviewed = self._stored_like(tensor, f"{tensor}_stored") if tensor in kernel.views else tensor
            self._operands[unviewed] = tensor
            pattern = (Stored(replace(place, tensor=unviewed)),)
        total = self._total(place, pattern)
        if pattern and not self._program.is_never_absent(total):
            total = add([total, ZERO])
        if isinstance(total, Access) and self._is_own_scatter(total, place):
            return total.tensor
        name = self._stored_like(tensor, f"d{tensor}")
        return self._program.assign(replace(place, tensor=name), guarded(total, pattern)).tensor

    def _is_own_scatter(self, total: Access, place: Access) -> bool:
        """Whether a dense input's gradient is just this scatter, which then needs no copying."""
        kernel, tensor = self._kernel, place.tensor
        is_plain = tensor not in kernel.formats and tensor not in self._types
        return (
            is_plain and total.subscripts == place.subscripts and self._gathered.get(total.tensor) == tensor
        )

    def _whole(self, tensor: str) -> Access:
        """An access with a loop for each dimension of the stored input."""
        for access in (share.access for share in self._shares[tensor] if tensor not in self._kernel.views):
            if all(index.bare for index in access.subscripts) and len(access.loops) == len(access.subscripts):
                return access
        dimensions = range(self._kernel.rank(tensor))
        return indexed(tensor, [self._program.loop(f"d{d}", (tensor, d)) for d in dimensions])

    def _total(self, place: Access, holding: Pattern) -> Expression:
        """The sum of the tensor's shares, in the loops of `place`, where `holding` is known to hold."""
        terms: list[Expression] = []
        for term in (self._moved(share, place, holding) for share in self._shares[place.tensor]):
            if terms and sum(1 for part in (*terms, term, *holding) for _ in accesses(part)) > _MOST_ACCESSES:
                part = replace(place, tensor=self._program.new_tensor(f"d{place.tensor}_part"))
                terms = [self._program.assign(part, guarded(add(terms), holding))]
            terms.append(term)
        total = add(terms)
        is_real = self._is_complex and place.tensor in self._types and self._types[place.tensor][0] != "c"
        return Call("real", (total,)) if is_real else total

    def _moved(self, share: _Share, place: Access, holding: Pattern) -> Expression:
        """The share, summed over all the points that read `place`."""
        program, access = self._program, share.access
        views = self._kernel.views.get(access.tensor, ())
        names: dict[str, str] = {}
        for index, loop in zip(() if views else access.subscripts, place.loops):
            if index.bare:
                names.setdefault(index.bare, loop)
        direct = set(names.values())
        for loop in (*share.scope, *loops_of(share.term.expression)):
            if loop not in names:
                names[loop] = program.loop(loop, program.extents[loop], {*place.loops, *names.values()})
        term = Term().times(renamed(share.term.expression, names))
        rest = [d for d, loop in enumerate(place.loops) if loop not in direct]
        is_reshaped = any(isinstance(view, Reshape) for view in views)
        for dimensions in [rest] if is_reshaped else [[d] for d in rest]:
            term = term.where(self._reads(access, dimensions, place, names, is_reshaped))
        value = guarded(
            term.product, [condition for condition in term.conditions if condition not in holding]
        )
        return summed(value, [names[loop] for loop in share.scope if names[loop] not in direct])

    def _reads(
        self, access: Access, dimensions: list[int], place: Access, names: Mapping[str, str], whole: bool
    ) -> Expression:
        """The condition that the access reads `place` in these dimensions. A reshape needs them all."""
        targets = [place.loops[d] for d in dimensions]
        loops = access.loops if whole else access.subscripts[dimensions[0]].loops
        if access.tensor not in self._kernel.views:
            index = access.subscripts[dimensions[0]]
            if index.bare or not loops:
                read = LoopIndex(names[index.bare]) if index.bare else Number(index.constant)
                return Call("==", (LoopIndex(targets[0]), read))
        name = self._program.new_tensor(f"{access.tensor}_readers", sparse_input=True)
        extents = tuple((loop, self._program.extents[loop]) for loop in loops)
        self._constants[name] = Readers(access, tuple(dimensions), extents)
        self._formats[name] = of_kinds(*["compressed"] * (len(targets) + len(loops)))
        return Stored(indexed(name, [*targets, *(names[loop] for loop in loops)]))

    def _finished(self, seeds: dict[str, str], results: dict[str, str], saved: Collection[str]) -> Gradient:
        kernel, program = self._kernel, self._program
        statements = following_saved_patterns(program.needed_for(results, saved), kernel, saved)
        statements, ones = with_extents_settled(statements, results, program)
        used = {access.tensor for statement in statements for access in (statement.output, *statement.uses)}
        constants = {name: constant for name, constant in (self._constants | ones).items() if name in used}
        formats = dict.fromkeys(kernel.stated_dense, "dense") | self._formats | saved_formats(kernel, saved)
        loops = {loop for statement in statements for loop in statement.variables} & program.extents.keys()
        assigned = {statement.output.tensor for statement in statements}
        own = {tensor: type for tensor, type in self._own_types.items() if tensor in assigned}
        statements = [
            s if s.output.tensor in own else replace(s, right=ordered_as_reals(s.right, self._type))
            for s in statements
        ]
        types = {name: type for name, type in self._types.items() if name in used}
        derived = Kernel(
            "; ".join(map(str, statements)),
            formats={name: format for name, format in formats.items() if name in used},
            dtype=self._type.name,
            dtypes={name: type.name for name, type in own.items() if name in used},
            types={
                name: kernel.type_of(name).name
                for name in own.keys() & {*kernel.tensors}
                if own[name] != self._type
            }
            | types
            | dict.fromkeys(constants, "bool"),
            outputs=list(results),
            views={
                name: [view.to_dict() for view in views]
                for name, views in kernel.views.items()
                if name in used
            },
            dynamic=[loop for loop in loops if program.extents[loop] in kernel.dynamic],
        )
        operands = {name: source for name, source in self._operands.items() if name in used}
        seeds = {name: output for name, output in seeds.items() if name in used}
        return Gradient(
            derived, operands, tuple(name for name in saved if name in used), seeds, constants, results
        )
