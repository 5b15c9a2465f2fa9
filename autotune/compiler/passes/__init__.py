"""The optimisations. A pass reads the marks on a stage and its loops, and returns the stage's new body."""

from autotune.compiler.passes.appends import straighten_appends
from autotune.compiler.passes.chains import shorten_chains
from autotune.compiler.passes.jam import jam_loops, split_accumulators
from autotune.compiler.passes.nontemporal import bypass_caches
from autotune.compiler.passes.prefetch import prefetch_rows, prefetch_sparse_rows, prefetch_streams
from autotune.compiler.passes.vectorise import tile_loops, vectorise_innermost
from autotune.frozen import replace
from autotune.loops.ir import Program, Stage

PASSES = (
    prefetch_sparse_rows,
    straighten_appends,
    tile_loops,
    vectorise_innermost,
    jam_loops,
    shorten_chains,
    prefetch_rows,
    split_accumulators,
    prefetch_streams,
    bypass_caches,
)


def optimised(program: Program) -> Program:
    return replace(program, stages=tuple(s if s.is_rare else _after_passes(s) for s in program.stages))


def _after_passes(stage: Stage) -> Stage:
    for optimise in PASSES:
        stage = replace(stage, body=optimise(stage))
    return stage
