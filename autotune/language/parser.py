"""Reads statements such as `C[i,j] = relu(sum[k](A[i,k] * B[k,j]))`, and einsum strings."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from functools import reduce
from itertools import pairwise
from string import ascii_uppercase
from typing import TYPE_CHECKING, Any

from autotune import limits
from autotune.cache import cached
from autotune.errors import KernelError, suggestion
from autotune.frozen import replace
from autotune.language.expression import (
    MINUS_ONE,
    Access,
    Call,
    Expression,
    Guard,
    LoopIndex,
    Number,
    Product,
    Reduction,
    Top,
    accesses,
    add,
    choose,
    grouped,
    multiply,
    negate,
    rewritten,
    walk,
)
from autotune.language.grouping import with_kept_groups
from autotune.language.index import Index, Lookup
from autotune.language.operators import OPERATORS, REDUCERS
from autotune.language.statement import Assignment
from autotune.language.syntax import parse, require_readable, whole_number

if TYPE_CHECKING:
    from lark import Token, Tree

# No word is reserved: the lexer only looks for `if`, `else`, `and` and `or` where no name can stand, and
# `not` is an operator only before an operand. Chains are flat lists, so that their length costs no stack.
_GRAMMAR = r"""
start: access ASSIGN choice
?choice: guard (_ELSE guard)*
?guard: either (_IF either)*
?either: both (_OR both)*
?both: negation (_AND negation)*
?negation: NOT* comparison
?comparison: sum (COMPARE sum)*
?sum: product (SIGN product)*
?product: signed ((TIMES | DIVIDE) signed)*
?signed: SIGN* power
?power: atom (_POWER SIGN* atom)*
?atom: access | number | loop | call | reduction | group
group: "(" choice ")"
number: NUMBER | IMAGINARY
loop: NAME
call: NAME "(" (choice ("," choice)*)? ")"
reduction: access "(" choice ("," choice)* ")"
access: NAME "[" (subscript ("," subscript)*)? "]"
subscript: SIGN? multiple (SIGN multiple)*
multiple: access | NAME | INT | INT TIMES NAME | NAME TIMES INT
ASSIGN: /\+?=(?!=)/
COMPARE: /[<>]=?|[=!]=/
SIGN: /[+-](?!=)/
TIMES: /\*(?!\*)/
DIVIDE: "//" | "/" | "%"
_POWER: "**"
_IF: /if\b/
_ELSE: /else\b/
_OR: /or\b/
_AND: /and\b/
NOT.2: /not\b(?=\s*[\w.(+-])/
IMAGINARY.2: NUMBER /[jJ]\b/
NAME: /[A-Za-z_][A-Za-z0-9_]*/
%import common (INT, NUMBER, WS)
%ignore WS
"""
_HINTS = {
    "^": "A power is a ** b.",
    "@": "Write a product with its subscripts, as in A[i,k] * B[k,j].",
    "&": 'Write "and".',
    "|": 'Write "or".',
    "!": 'Write "not".',
    "~": 'Write "not".',
    "?": "Write a if c else b.",
    "=": 'Put each statement on a line of its own, or after ";". Equality is "==".',
}
_EINSUM = re.compile(r"([A-Za-z,]*)->([A-Za-z]*)")
_COMMENT = re.compile(r"#.*")
_STATEMENT_END = re.compile(
    r";|(?<=\S)[^\S\r\n]*[\r\n]\s*(?=\w+\s*\[(?:[^\[\]]|\[[^\[\]]*\])*\]\s*\+?=(?!=))"
)
_FUNCTIONS = tuple(name for name, row in OPERATORS.items() if name.isidentifier() and not row.takes_truth)
_REDUCTIONS = (*REDUCERS, "top")
# Chained comparisons and `else` repeat an operand, so nesting them doubles the tree at each level.
_MOST_NODES = limits.MAX_TEXT
_LARGEST_WHOLE = 2**64


def parse_statements(text: str) -> tuple[Assignment, ...]:
    """Cached, since importing the parser and building its tables take longer than loading compiled code."""
    require_readable(text, "expression")
    return cached(("statements", text), lambda: _parsed(text))


def _parsed(text: str) -> tuple[Assignment, ...]:
    text = _COMMENT.sub("", text)
    if "->" in text and "[" not in text:
        text = _spell_out_einsum(text)
    pieces = [piece for piece in _STATEMENT_END.split(text) if piece.strip()] or [text]
    limits.require_within(len(pieces), limits.MAX_STATEMENTS, "The number of statements")
    if len(pieces) == 1:
        return (_Builder(parse(_GRAMMAR, pieces[0], "expression", _HINTS)).assignment(),)
    return tuple(
        _Builder(parse(_GRAMMAR, piece.strip(), f"expression's statement {n}", _HINTS)).assignment()
        for n, piece in enumerate(pieces, start=1)
    )


def _spell_out_einsum(text: str) -> str:
    match = _EINSUM.fullmatch("".join(text.split()))
    if not match:
        raise KernelError(f"{text!r} is no einsum string. Use letters and commas, as in ik,kj->ij.")
    inputs = match[1].split(",")
    limits.require_within(len(inputs), len(ascii_uppercase) - 1, "The number of operands in an einsum string")
    factors = (f"{name}[{','.join(letters)}]" for name, letters in zip(ascii_uppercase, inputs))
    return f"Z[{','.join(match[2])}] = {' * '.join(factors)}"


class _Builder:
    """Turns one statement's parse tree into an expression, from the leaves up. Each rule has a method."""

    def __init__(self, tree: Tree[Token]) -> None:
        self._tree = tree
        self._inf_is_a_loop = any("inf" in multiple.children for multiple in tree.find_data("multiple"))

    def assignment(self) -> Assignment:
        built: dict[int, Any] = {}
        for tree in self._tree.iter_subtrees():
            children = [built.get(id(child), child) for child in tree.children]
            built[id(tree)] = getattr(self, f"_{tree.data}")(*children)
        statement: Assignment = built[id(self._tree)]
        _check_names(statement)
        return statement

    def _start(self, output: Access, symbol: str, right: Expression) -> Assignment:
        right = with_kept_groups(grouped(_with_shifts_marked(right, output.tensor), False), output.loops)
        return Assignment(output, _within_limits(right), symbol == "+=")

    def _choice(self, *branches: Expression) -> Expression:
        *guards, result = branches
        for guard in reversed(guards):
            if not isinstance(guard, Guard):
                raise KernelError(f'The "else" after {guard} has no "if". Write a if c else b.')
            result = _within_limits(choose(guard.condition, guard.value, result))
        return result

    def _guard(self, *operands: Expression) -> Expression:
        return reduce(lambda value, condition: _within_limits(Guard(value, condition)), operands)

    def _either(self, *operands: Expression) -> Expression:
        return _chained("or", operands)

    def _both(self, *operands: Expression) -> Expression:
        return _chained("and", operands)

    def _negation(self, *children: Any) -> Expression:
        *nots, operand = children
        return reduce(lambda result, _: _apply("not", result), nots, operand)

    def _comparison(self, *children: Any) -> Expression:
        links = zip(children[1::2], pairwise(children[::2]))
        return _chained("and", (_apply(str(symbol), *sides) for symbol, sides in links))

    def _sum(self, *children: Any) -> Expression:
        return _within_limits(add(term if sign > 0 else negate(term) for sign, term in _with_signs(children)))

    _signed = _sum

    def _product(self, first: Expression, *rest: Any) -> Expression:
        factors = [first]
        for symbol, operand in zip(rest[::2], rest[1::2]):
            if symbol == "*":
                factors.append(operand)
            else:
                factors = [_apply(str(symbol), multiply(factors), operand)]
        return _within_limits(multiply(factors))

    def _power(self, *children: Any) -> Expression:
        result = None
        for sign, base in reversed(_with_signs(children)):
            power = base if result is None else _apply("**", base, result)
            result = power if sign > 0 else negate(power)
        assert result is not None
        return result

    def _group(self, inner: Expression) -> Expression:
        return grouped(inner)

    def _number(self, token: Token) -> Number:
        value = float(token.rstrip("jJ"))
        if math.isinf(value):
            raise KernelError(f"The number {token[:24]} is too large for floating point.")
        if token.type == "IMAGINARY":
            return Number(complex(0, value))
        # An integer keeps all its digits, but would lose the sign of a zero.
        is_whole = value.is_integer() and 0 < value <= _LARGEST_WHOLE
        return Number(round(Decimal(token)) if is_whole else value, has_point=not token.isdigit())

    def _loop(self, name: Token) -> Expression:
        return Number(math.inf) if name == "inf" and not self._inf_is_a_loop else LoopIndex(str(name))

    def _call(self, name: Token, *arguments: Expression) -> Expression:
        as_reduction = f" A reduction names its loops, as in {name}[k](...)." if name in _REDUCTIONS else ""
        if name not in _FUNCTIONS:
            advice = as_reduction or f" {suggestion(name.lower(), _FUNCTIONS)}"
            raise KernelError(f'Unknown function "{name}".{advice}')
        if len(arguments) != (arity := OPERATORS[name].arity):
            takes = "one argument" if arity == 1 else f"{arity} arguments"
            raise KernelError(f"{name} takes {takes}, but is given {len(arguments)}.{as_reduction}")
        return _apply(str(name), *arguments)

    def _reduction(self, head: Access, body: Expression, *others: Expression) -> Expression:
        name = head.tensor
        if name not in _REDUCTIONS:
            raise KernelError(
                f'Unknown reduction "{name}". {suggestion(name.lower(), _REDUCTIONS)} '
                f"To multiply by {head}, write a * after it."
            )
        if not head.loops or head.loops != tuple(subscript.bare for subscript in head.subscripts):
            raise KernelError(f"{head} must list one loop or more, each once, as in {name}[k,l].")
        if head.loops[1:] and (name == "top" or REDUCERS[name].gives_index):
            raise KernelError(f"{head} must list just one loop, as in {name}[k].")
        if name == "top":
            return _within_limits(Top(head.loops[0], body, _count_of(head, others)))
        if others:
            raise KernelError(f"{head} takes one argument, but is given {1 + len(others)}.")
        return _within_limits(Reduction(name, head.loops, body))

    def _access(self, name: Token, *subscripts: Index) -> Access:
        return Access(str(name), subscripts)

    def _subscript(self, *children: Any) -> Index:
        multiples = _with_signs(children)
        index = sum((multiple * sign for sign, multiple in multiples), Index())
        if index.lookup and index != Index.of(index.lookup):
            raise KernelError(f"In {index}, the index array must be the whole subscript. Shift its values.")
        return replace(index, is_shifted=bool(index.bare) and multiples[-1][1] == Index())

    def _multiple(self, *tokens: Any) -> Index:
        if isinstance(array := tokens[0], Access):
            if not all(index.bare for index in array.subscripts):
                raise KernelError(f"{array} is an index array, so its subscripts must be bare loops.")
            return Index.of(Lookup(array.tensor, tuple(map(str, array.subscripts))))
        term = next((Index.of(str(token)) for token in tokens if token.type == "NAME"), Index((), 1))
        return term * math.prod(whole_number(token) for token in tokens if token.type == "INT")


def _count_of(top: Access, arguments: Sequence[Expression]) -> int:
    match arguments:
        case [Number(int(count))] if count > 0:
            limits.require_within(count, limits.MAX_TOP, f"The count of {top}")
            return count
    raise KernelError(f"{top} takes a value and a whole number above 0, as in {top}(v, 10).")


def _with_shifts_marked(right: Expression, output: str) -> Expression:
    """Beside `x[i+1]`, `x[i]` becomes `x[i+0]`, since `i` cannot then run over all of `x`."""
    shifted = {
        (access.tensor, dimension, loop)
        for access in accesses(right)
        for dimension, index in enumerate(access.subscripts)
        for loop in index.loops
        if not index.bare and (index.stride(loop) or 0) > 0 and access.tensor != output
    }

    def marked(node: Expression) -> Expression:
        if not isinstance(node, Access):
            return node
        subscripts = (
            replace(index, is_shifted=True) if (node.tensor, dimension, index.bare) in shifted else index
            for dimension, index in enumerate(node.subscripts)
        )
        return Access(node.tensor, tuple(subscripts))

    return rewritten(right, marked) if shifted else right


def _check_names(statement: Assignment) -> None:
    nodes = (statement.output, *walk(statement.right))
    loops = {loop for node in nodes if isinstance(node, Access | Reduction) for loop in node.loops}
    for node in nodes:
        if isinstance(node, LoopIndex | Top) and node.loop not in loops:
            raise KernelError(
                f'"{node.loop}" is no loop of the statement. '
                f"A tensor needs its subscripts, and a scalar is {node.loop}[]."
            )


def _with_signs(children: Iterable[Any]) -> list[tuple[int, Any]]:
    """Each operand, with the sign that the tokens before it come to."""
    sign, found = 1, []
    for child in children:
        if isinstance(child, str):
            sign *= -1 if child == "-" else 1
        else:
            found.append((sign, child))
            sign = 1
    return found


def _apply(operator: str, *arguments: Expression) -> Expression:
    return _within_limits(Call(operator, tuple(_numbers_folded(arguments))))


def _numbers_folded(arguments: Iterable[Expression]) -> Iterator[Expression]:
    """`-1 * 2` prints as `-2`, so it must be a number already: absence depends on which arguments are."""
    for argument in arguments:
        match argument:
            case Product((sign, Number() as number)) if sign == MINUS_ONE:
                yield negate(number)
            case _:
                yield argument


def _chained(operator: str, operands: Iterable[Expression]) -> Expression:
    return reduce(lambda left, right: _apply(operator, left, right), operands)


def _within_limits(expression: Expression) -> Expression:
    limits.require_within(expression.tree_depth, limits.MAX_DEPTH, "The depth of the expression's tree")
    limits.require_within(expression.tree_size, _MOST_NODES, "The number of operations in the expression")
    return expression
