"""The short survey of `learn --calibrate`. All its matrices are generated, so it downloads nothing."""

from __future__ import annotations

from collections.abc import Iterator

from autotune.kernel_files import load_kernel
from autotune.lab.campaigns.campaign import Campaign, Named
from autotune.lab.campaigns.method import Method
from autotune.lab.generator import named_kernels
from autotune.ordering.strategy import load_strategy
from autotune.storage.sources import resolve

METHOD = Method(calls=0, survey=10)
MOST_SECONDS = 230
"""For measuring. The fit takes the rest of five minutes."""

_MATRICES = (
    "mesh:2e4", "mesh:3e5", "stencil:1e5", "elements:1e5", "powerlaw:3e4", "powerlaw:2e5", "uniform:1e5",
    "crowded:2e5", "pruned:5e4", "words:2e5", "features:1e5", "mesh:2e6", "powerlaw:1.5e6",
)  # fmt: skip
_COMMON = (
    "spmv", "spmm", "sddmm", "gnn", "spmv-t", "spmm-bt", "ata-x", "attention", "spmm-at", "dsmm", "cg",
    "trace", "spmm-ct", "gnn-max", "shortest-paths", "gnn-grad", "spmm-csc", "pagerank", "jacobi",
    "spmv-complex",
)  # fmt: skip
# The bundled weights have seen no generated kernel with such a number.
_FIRST = 20_001
_ROUNDS, _PRODUCTS_A_ROUND, _PROGRAMS_A_ROUND = 5, 18, 7
_MOST_WORK = 1e7


def campaigns() -> Iterator[Campaign]:
    """Each has all kinds of kernel and matrix, so a machine that has no time for the last ones lacks none."""
    matrices = [source for text in _MATRICES for source in resolve(text)]
    for number in range(_ROUNDS):
        kernels = [Named(load_kernel(name), (name,)) for name in _COMMON[number::_ROUNDS]]
        for family, count in (("generated", _PRODUCTS_A_ROUND), ("wide", _PROGRAMS_A_ROUND)):
            first = _FIRST + number * count
            makers = named_kernels(f"{family}:{first}-{first + count - 1}")
            kernels += [Named(make(), (text,)) for text, make in makers.items()]
        yield Campaign(
            kernels=kernels,
            matrices=matrices,
            method=METHOD,
            strategies=[load_strategy("default")],
            bound={},
            options=("--survey", str(METHOD.survey)),
            convert=False,
            max_orders=1,
            per_kernel=1,
            max_work=_MOST_WORK,
        )
