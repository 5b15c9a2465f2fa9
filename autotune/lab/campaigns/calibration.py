"""The short survey of `learn --calibrate`. All its matrices are generated, so it downloads nothing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from autotune.kernel_files import load_kernel
from autotune.lab.campaigns.campaign import Campaign, Named
from autotune.lab.campaigns.method import Method
from autotune.lab.generator import named_kernels
from autotune.ordering.strategy import load_strategy
from autotune.storage.sources import resolve

METHOD = Method(calls=0, survey=8)
MOST_SECONDS = 230
"""For measuring. The fit takes the rest of five minutes."""

_SMALL_MATRICES = (
    "mesh:6e3", "mesh:3e4", "stencil:2e4", "elements:3e4", "powerlaw:1e4", "powerlaw:4e4", "uniform:2e4",
    "crowded:4e4", "pruned:2e4", "words:3e4",
)  # fmt: skip
_LARGE_MATRICES = (
    "mesh:3e5", "stencil:1e5", "elements:2e5", "powerlaw:2e5", "uniform:1e5", "crowded:2e5", "words:2e5",
    "features:1e5",
)  # fmt: skip
_COMMON = (
    "spmv", "spmm", "sddmm", "gnn", "spmv-t", "spmm-bt", "ata-x", "attention", "spmm-at", "dsmm", "cg",
    "trace", "spmm-ct", "gnn-max", "shortest-paths", "gnn-grad", "spmm-csc", "pagerank", "jacobi",
    "spmv-complex",
)  # fmt: skip
# The bundled weights have seen no generated kernel with such a number.
_FIRST = 20_001
_ROUNDS, _PRODUCTS_A_ROUND, _PROGRAMS_A_ROUND = 5, 18, 7
_MOST_WORK = 3e7


def campaigns() -> Iterator[Campaign]:
    """Each round has all kinds of kernel and matrix, so a machine with no time for the last lacks none."""
    for number in range(_ROUNDS):
        common = [Named(load_kernel(name), (name,)) for name in _COMMON[number::_ROUNDS]]
        yield _campaign(common, _LARGE_MATRICES)
        # Many of these have several wide loops, so on large matrices they would be past the limit on work.
        generated = _generated("generated", number, _PRODUCTS_A_ROUND)
        yield _campaign(generated + _generated("wide", number, _PROGRAMS_A_ROUND), _SMALL_MATRICES)


def _generated(family: str, number: int, count: int) -> list[Named]:
    first = _FIRST + number * count
    makers = named_kernels(f"{family}:{first}-{first + count - 1}")
    return [Named(make(), (text,)) for text, make in makers.items()]


def _campaign(kernels: Sequence[Named], matrices: Sequence[str]) -> Campaign:
    return Campaign(
        kernels=kernels,
        matrices=[source for text in matrices for source in resolve(text)],
        method=METHOD,
        strategies=[load_strategy("default")],
        bound={},
        options=("--survey", str(METHOD.survey)),
        convert=False,
        max_orders=1,
        per_kernel=1,
        max_work=_MOST_WORK,
    )
