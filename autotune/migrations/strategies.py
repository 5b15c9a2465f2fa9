"""Learned strategies of earlier releases. Their weights are carried over to today's terms.

`adaptive` had other terms up to format 3, and the static rule in format 1.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

Weights = Mapping[str, float]

# For each of today's terms that has a new name: the old ones that counted the same work, the closest first.
_OLD_NAMES: dict[str, dict[str, tuple[str, ...]]] = {
    "adaptive": {
        "loop start": ("inner start",),
        "outer step": ("outer dense",),
        "vector operation": ("vector step",),
        "scalar operation": ("scalar step",),
        "split load": ("split vector",),
        "split store": ("split vector",),
        "gathered lane": ("gathered element",),
        "scattered lane": ("scattered element",),
        "scalar store": ("scalar update",),
    },
    "adaptive-static": {
        "sparse step": ("short entry", "outer sparse"),
        "row repeat": ("row restart",),
        "dense start": ("inner start",),
        "chained sum": ("serial step",),
        "scalar access": ("scalar load",),
        "vector access": ("vector store", "vector step"),
        "gathered access": ("gathered element",),
        "crossing read": ("strided sweep",),
        "strided write": ("scalar step",),
    },
}


def carried_over(strategy: str, fit: Mapping[str, Any], defaults: Weights) -> dict[str, Any]:
    """A fit's fields, with today's terms. Those that it did not have take their weights from `defaults`.

    Its network read the old terms, so only the weights that the network adjusted are kept.
    """

    def renamed(weights: Weights, network: Mapping[str, Any] | None) -> Weights:
        old = {**weights, **(network["weights"] if network else {})}
        return {
            term: next(
                (old[name] for name in (term, *_OLD_NAMES[strategy].get(term, ())) if name in old), default
            )
            for term, default in defaults.items()
        }

    networks = fit.get("held_out_networks", {})
    return {
        **{field: value for field, value in fit.items() if "network" not in field},
        "weights": renamed(fit["weights"], fit.get("network")),
        "held_out": {fold: renamed(own, networks.get(fold)) for fold, own in fit.get("held_out", {}).items()},
    }
