"""A schedule: a loop order, and the knobs that depart from it. docs/knobs.md says when each is legal."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from autotune.ordering import Candidate


@dataclass(frozen=True)
class Knobs:
    """The defaults give the plain order."""

    tile: tuple[str, int] | None = None
    """A dense loop, and the width of the strip of it that stays in registers across the reductions."""
    jam: tuple[str, int] | None = None
    """A dense loop, and how many of its iterations share the loops inside."""
    accumulators: int = 1
    vector_bits: int = 0
    """0 is the CPU's width."""
    prefetch: int = 0
    """How many entries ahead to fetch the dense rows that a sparse loop reads."""
    repack: tuple[str, ...] = ()
    """Plain tensors, the output included, that go through a copy laid out for the loops."""
    panel: int = 0
    """Repack for this many iterations of the outer loop at a time; 0 repacks whole tensors."""
    restore: str = ""
    """What the first sparse input is re-stored as at `bind`: "dcsr", "bsr(r,c)" or "sliced(height)"."""
    narrow: bool = False
    """Re-store sparse inputs with 16-bit coordinates."""
    factor: bool = False
    temporary: tuple[int, ...] = ()
    """The factors, by their place in the product, that a nest of their own multiplies first."""
    filter_loops: bool = False
    threads: int = 1

    @property
    def changed(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self) if getattr(self, f.name) != f.default}

    @staticmethod
    def from_dict(changed: Mapping[str, Any]) -> Knobs:
        restored: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in changed.items()}
        return Knobs(**restored)

    def __str__(self) -> str:
        def spelled(name: str, value: Any) -> str:
            shown = ":".join(map(str, value)) if isinstance(value, tuple) else value
            return name if value is True else f"{name}={shown}"

        return " ".join(spelled(name, value) for name, value in self.changed.items())


@dataclass(frozen=True)
class Schedule:
    candidate: Candidate
    knobs: Knobs = Knobs()

    def __str__(self) -> str:
        return f"{self.candidate} {self.knobs}".strip()
