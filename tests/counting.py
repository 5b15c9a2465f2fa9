"""Counts the steps that generated code takes, by adding a counter to its loop IR."""

from dataclasses import replace

import numpy as np

from autotune.codegen.module import emit
from autotune.loops import ir
from autotune.loops.traversal import map_bodies

# Code that counts may stay loaded, so the counter is never freed.
_COUNTER = np.zeros(1, np.uint64)
_BUFFER = ir.Buffer("the counter", "uint64", "output")


def count_steps(monkeypatch):
    """Code that is compiled from now on counts its iterations, what it clears, and its scratch elements.

    It must run on one thread. It holds the counter's address, so no other process may share its cache.
    """
    monkeypatch.setattr("autotune.compiler.driver.emit", _emit_counting)


def steps_of(call):
    """Of a second call, since the first may run twice to size its results."""
    call()
    _COUNTER[0] = 0
    result = call()
    assert _COUNTER[0], "The code that ran has no counter."
    return int(_COUNTER[0]), result


def _emit_counting(program, *arguments, **options):
    first, *later = (replace(stage, body=_counting(stage.body)) for stage in program.stages)
    scratch = [_add(buffer.size) for buffer in program.buffers if buffer.size]
    first = replace(first, body=(_add(ir.Const(1)), *scratch, *first.body))
    text = emit(replace(program, stages=(first, *later)), *arguments, **options)
    return text.replace(f'%"{_BUFFER.name}"', f"inttoptr (i64 {_COUNTER.ctypes.data} to ptr)")


def _counting(body):
    counted = []
    for statement in body:
        statement = map_bodies(statement, _counting)
        if isinstance(statement, ir.For | ir.While):
            statement = replace(statement, body=(_add(ir.Const(1)), *statement.body))
        elif isinstance(statement, ir.Clear):
            # One group of a workspace's flags is a cache line, which a single store clears.
            counted.append(_add(ir.Const(1) if statement.count == ir.Const(ir.FLAGS) else statement.count))
        counted.append(statement)
    return tuple(counted)


def _add(steps):
    return ir.Store(_BUFFER, ir.Const(0), steps, "sum")
