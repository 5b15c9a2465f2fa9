"""The knobs, one class in one file each. docs/knobs.md describes them to users."""

from autotune.compiler.knobs.accumulators import Accumulators
from autotune.compiler.knobs.factor import Factor
from autotune.compiler.knobs.filter_loops import FilterLoops
from autotune.compiler.knobs.gallop import Gallop
from autotune.compiler.knobs.inspect import Inspect
from autotune.compiler.knobs.jam import Jam
from autotune.compiler.knobs.knob import Knob
from autotune.compiler.knobs.narrow import Narrow
from autotune.compiler.knobs.nontemporal import Nontemporal
from autotune.compiler.knobs.panel import Panel
from autotune.compiler.knobs.prefetch import Prefetch
from autotune.compiler.knobs.reciprocal import Reciprocal
from autotune.compiler.knobs.repack import Repack
from autotune.compiler.knobs.residual import Residual
from autotune.compiler.knobs.restore import Restore
from autotune.compiler.knobs.scatter import Scatter
from autotune.compiler.knobs.store import Store
from autotune.compiler.knobs.stream import Stream
from autotune.compiler.knobs.symmetric import Symmetric
from autotune.compiler.knobs.temporary import Temporary
from autotune.compiler.knobs.threads import Threads
from autotune.compiler.knobs.tile import Tile
from autotune.compiler.knobs.triangles import Triangles
from autotune.compiler.knobs.values import Values
from autotune.compiler.knobs.vector_bits import VectorBits
from autotune.compiler.knobs.wave import Wave
from autotune.compiler.knobs.wavefronts import Wavefronts

KNOBS: dict[str, type[Knob]] = {
    knob.name: knob
    for knob in (
        Tile,
        Jam,
        Accumulators,
        VectorBits,
        Prefetch,
        Stream,
        Nontemporal,
        Repack,
        Panel,
        Wave,
        Triangles,
        Wavefronts,
        Reciprocal,
        Residual,
        Restore,
        Narrow,
        Values,
        Symmetric,
        Inspect,
        Scatter,
        Gallop,
        Factor,
        Temporary,
        Store,
        FilterLoops,
        Threads,
    )
}
"""By name, in the order in which they are printed."""

BEFORE_FUSION: tuple[type[Knob], ...] = (
    VectorBits,
    Temporary,
    Residual,
    Triangles,
    Wavefronts,
    Reciprocal,
    Restore,
    Store,
    Narrow,
    Values,
    Tile,
    Jam,
    Factor,
)
"""These rewrite perfect nests, in this order."""

AFTER_FUSION: tuple[type[Knob], ...] = (
    Scatter,
    Symmetric,
    Repack,
    Inspect,
    Panel,
    Threads,
    Gallop,
    FilterLoops,
    Accumulators,
    Prefetch,
    Stream,
    Nontemporal,
    Wave,
)
"""These rewrite the finished tree, in this order."""

IN_TURN = (*BEFORE_FUSION, *AFTER_FUSION)
