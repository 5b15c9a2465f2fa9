"""The optimisations, each one pass over the loop IR."""

from collections.abc import Callable, Iterator
from functools import partial

from autotune.compiler.ir import Body
from autotune.compiler.lowering.stages import Strips
from autotune.compiler.passes.chains import shorten_chains
from autotune.compiler.passes.jam import jam_loops, split_accumulators
from autotune.compiler.passes.prefetch import prefetch_rows, prefetch_streams
from autotune.compiler.passes.vectorise import tile_loops, vectorise_innermost
from autotune.compiler.schedule import Knobs


def passes(knobs: Knobs, strips: Strips, lanes: int) -> Iterator[Callable[[Body], Body]]:
    if strips.tiles:
        yield partial(tile_loops, widths=strips.tiles)
    yield partial(vectorise_innermost, lanes=lanes, long_rows=knobs.accumulators == 1, keep=set(strips.jams))
    if strips.jams:
        yield partial(jam_loops, counts=strips.jams)
    yield partial(shorten_chains, lanes=lanes)
    if knobs.prefetch:
        yield partial(prefetch_rows, distance=knobs.prefetch)
    if knobs.accumulators > 1:
        yield partial(split_accumulators, count=knobs.accumulators)
    if knobs.stream:
        yield partial(prefetch_streams, distance=knobs.stream)
