"""`einsum` and `evaluate`: a kernel is made, planned, compiled and called in one step."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from string import ascii_uppercase
from typing import Any

import numpy as np

from autotune import limits
from autotune.cache import cached
from autotune.dropin.kernels import Completed, Options, completed
from autotune.dropin.numpy_options import cast, laid_out
from autotune.dropin.promotion import promoted
from autotune.dropin.subscripts import from_sublists, loops_for
from autotune.dropin.traits import Traits, summary, traits_of, usable
from autotune.errors import located
from autotune.language import fields
from autotune.language.expression import Access, multiply
from autotune.language.index import Index
from autotune.language.parser import parse_statements
from autotune.language.statement import Assignment
from autotune.runtime.specialising import direct_call, sparse_visits, with_extents_dynamic
from autotune.storage.checking import shape_of
from autotune.storage.foreign import adopted
from autotune.storage.operands import problem_for

_OPERANDS, _RESULT = ascii_uppercase[:-1], ascii_uppercase[-1]
_MOST_RECENT = 256
_recent: dict[Hashable, _Evaluation] = {}


def einsum(
    *arguments: Any,
    out: Any = None,
    dtype: Any = None,
    order: str | None = None,
    casting: str | None = None,
    formats: Any = None,
    threads: int = 1,
    optimize: Any = True,
) -> Any:
    """`numpy.einsum` for sparse and dense operands, as in `einsum("ik,kj", A, B)`.

    `formats` is the result's format, or a table in which the operands are A, B, C... and the result is Z.
    Without `order` a dense result is row-major, and without `casting` any operand whose values fit is taken.
    `optimize` changes nothing: the order of the contractions is always chosen.
    """
    is_text = bool(arguments) and isinstance(arguments[0], str)
    subscripts, operands = (arguments[0], arguments[1:]) if is_text else from_sublists(arguments)
    if len(operands) > len(_OPERANDS):
        limits.require_within(len(operands), len(_OPERANDS), "The number of operands")
    given = dict(zip(_OPERANDS, operands))
    if casting is not None:
        given, dtype = cast(given, dtype, out, casting)
        if out is not None and (out_type := traits_of(usable(out)).kind) != dtype:
            result = einsum(subscripts, *given.values(), dtype=dtype, formats=formats, threads=threads)
            return einsum("...", result.astype(out_type), out=out)
    result = _evaluated(_einsum_kernel, subscripts, given, (formats, dtype, None, None), threads, out)
    return result if order is None or out is not None else laid_out(result, order, subscripts, operands)


def evaluate(
    expr: str,
    /,
    *,
    out: Any = None,
    dtype: Any = None,
    formats: Any = None,
    sizes: Mapping[str, int] | None = None,
    outputs: Sequence[str] | None = None,
    threads: int = 1,
    **operands: Any,
) -> Any:
    """Statements of the kernel language, as in `evaluate("y[i] = A[i,k] * x[k]", A=A, x=x)`.

    `formats` is the last result's format, or a table by tensor name. `sizes` and `outputs` are `Kernel`'s.
    """
    options = formats, dtype, sizes, outputs
    return _evaluated(_written_kernel, fields.text(expr, "expr"), operands, options, threads, out)


_Reader = Callable[[str, Mapping[str, Traits], Mapping[str, tuple[int, ...]], Options], Completed]


def _einsum_kernel(
    subscripts: str, traits: Mapping[str, Traits], shapes: Mapping[str, tuple[int, ...]], options: Options
) -> Completed:
    inputs, output = loops_for(subscripts, list(shapes.values()))
    result, *factors = (
        Access(name, tuple(map(Index.of, loops)))
        for name, loops in zip((_RESULT, *traits), (output, *inputs))
    )
    # To numpy.einsum a Python number is an array like any other.
    arrays = {
        name: own if isinstance(own.kind, np.dtype) else own._replace(kind=np.result_type(own.kind))
        for name, own in traits.items()
    }

    def read() -> Completed:
        dtype = promoted(*(own.kind for own in arrays.values())) if options.dtype is None else options.dtype
        return completed([Assignment(result, multiply(factors))], arrays, options._replace(dtype=dtype))

    return cached(("einsum", inputs, output, arrays, options), read)


def _written_kernel(
    expr: str, traits: Mapping[str, Traits], shapes: Mapping[str, tuple[int, ...]], options: Options
) -> Completed:
    key = "evaluate", expr, traits, options
    return cached(key, lambda: completed(parse_statements(expr), traits, options))


def _evaluated(
    read: _Reader, text: str, given: dict[str, Any], stated: tuple[Any, ...], threads: int, out: Any
) -> Any:
    summaries = tuple(map(summary, given.values()))
    formats, dtype, sizes, outputs = stated
    is_plain = formats is dtype is sizes is outputs is None and type(threads) is int
    filled = () if out is None else _filled(out)
    key = read, text, filled, *given, *summaries, threads if is_plain else repr((stated, threads))
    if (evaluation := _recent.get(key)) is None:
        options = Options(formats, dtype, sizes, outputs, filled)
        evaluation = _Evaluation(read, text, given, options, limits.checked_threads(threads))
        if None not in summaries:
            if len(_recent) >= _MOST_RECENT:
                _recent.clear()
            _recent[key] = evaluation
    return evaluation.run(given, out)


def _filled(out: Any) -> tuple[bool, ...]:
    return tuple(array is not None for array in out) if isinstance(out, tuple | list) else (True,)


class _Evaluation:
    """For operands of these traits and shapes."""

    def __init__(
        self, read: _Reader, text: str, given: Mapping[str, Any], options: Options, threads: int
    ) -> None:
        operands, traits, shapes = {}, {}, {}
        for name in given:
            with located(name):
                operands[name] = operand = usable(given[name])
                traits[name], shapes[name] = traits_of(operand), shape_of(operand)
        self._kernel, self._axes = read(text, traits, shapes, options)
        self._transpose(operands)
        problem = with_extents_dynamic(problem_for(self._kernel, operands), self._kernel.patterned_inputs)
        self._direct = direct_call(problem, operands, threads)
        self._visits = sparse_visits(self._kernel, operands)
        new = [name for name in self._kernel.outputs if name not in self._kernel.inputs]
        self._scalars = [name for name in new if not problem.shapes[name]]

    def run(self, operands: dict[str, Any], out: Any) -> Any:
        if self._axes:
            self._transpose(operands)
        call = self._direct.serving(operands, self._visits)
        if out is not None:
            return call(**operands, out=out)
        result = call(**operands)
        if not self._scalars:
            return result
        outputs = self._kernel.outputs
        return (
            tuple(map(self._as_in_numpy, outputs, result))
            if outputs[1:]
            else self._as_in_numpy(outputs[0], result)
        )

    def _transpose(self, operands: dict[str, Any]) -> None:
        for name, axes in self._axes.items():
            operands[name] = np.asarray(adopted(operands[name])).transpose(axes)

    def _as_in_numpy(self, name: str, result: Any) -> Any:
        return result[()] if name in self._scalars else result
