"""The optimisations. Each is one pass, `Body -> Body`, which returns an equal body where it does nothing."""

from collections.abc import Callable
from functools import partial

from autotune.compiler.passes.chains import shorten_chains
from autotune.compiler.passes.jam import jam_loops
from autotune.compiler.passes.vectorise import tile_loops, vectorise_innermost
from autotune.loops.ir import Body

Pass = Callable[[Body], Body]


def passes(vector_bits: int, long_rows: bool = True) -> list[Pass]:
    """Those that every schedule gets, in order. A knob may add one of its own."""
    return [
        partial(tile_loops, vector_bits=vector_bits),
        partial(vectorise_innermost, vector_bits=vector_bits, long_rows=long_rows),
        jam_loops,
        partial(shorten_chains, vector_bits=vector_bits),
    ]
