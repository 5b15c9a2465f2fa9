"""The optimisations. Each is one pass, `Body -> Body`, which returns an equal body where it does nothing."""

from collections.abc import Callable
from functools import partial

from autotune.compiler.passes.chains import shorten_chains
from autotune.compiler.passes.jam import jam_loops, split_accumulators
from autotune.compiler.passes.prefetch import prefetch_rows, prefetch_streams
from autotune.compiler.passes.vectorise import tile_loops, vectorise_innermost
from autotune.loops.ir import Body

Pass = Callable[[Body], Body]


def passes(vector_bits: int, accumulators: int = 1, prefetch: int = 0, stream: int = 0) -> dict[str, Pass]:
    """In the order in which they run. A pass that serves a knob has the knob's name."""
    return {
        "tile": partial(tile_loops, vector_bits=vector_bits),
        "vectorise": partial(vectorise_innermost, vector_bits=vector_bits, long_rows=accumulators == 1),
        "jam": jam_loops,
        "chains": partial(shorten_chains, vector_bits=vector_bits),
        "prefetch": partial(prefetch_rows, distance=prefetch),
        "accumulators": partial(split_accumulators, count=accumulators),
        "stream": partial(prefetch_streams, distance=stream),
    }
