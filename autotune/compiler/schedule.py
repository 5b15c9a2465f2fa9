"""A schedule: a loop order, and the knobs that depart from it. docs/knobs.md says when each is legal."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from autotune.errors import KernelError, suggestion
from autotune.ordering import Candidate

_EXAMPLES: dict[str, Any] = {
    "tile": ("j", 32),
    "jam": ("i", 4),
    "accumulators": 2,
    "vector_bits": 256,
    "prefetch": 8,
    "stream": 512,
    "repack": ("B",),
    "panel": 64,
    "restore": "sliced(8)",
    "narrow": True,
    "inspect": True,
    "factor": True,
    "temporary": (1,),
    "filter_loops": True,
    "threads": 2,
}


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
    stream: int = 0
    """How many elements ahead to fetch a sparse level's own coordinates and values."""
    repack: tuple[str, ...] = ()
    """Plain tensors, the output included, that go through a copy laid out for the loops."""
    panel: int = 0
    """Repack for this many iterations of the outer loop at a time; 0 repacks whole tensors."""
    restore: str = ""
    """What the first sparse input is re-stored as at `bind`: "dcsr", "bsr(r,c)" or "sliced(height)"."""
    narrow: bool = False
    """Re-store sparse inputs with 16-bit coordinates."""
    inspect: bool = False
    """Find the structure of a sparse output once, at `bind`."""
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

    @staticmethod
    def parse(text: str) -> Knobs:
        """From the way that they print, such as "tile=j:32 narrow"."""
        changed: dict[str, Any] = {}
        for word in text.split():
            name, _, value = word.partition("=")
            if (name := name.lower().replace("-", "_")) not in _EXAMPLES:
                raise KernelError(f'Unknown knob "{name}". {suggestion(name, _EXAMPLES)}')
            example = _EXAMPLES[name]
            parts = [
                int(p) if p.isascii() and p.isdigit() and len(p) < 9 else p for p in re.split("[:,]", value)
            ]
            kinds = list(map(type, parts))
            if name == "restore" and value:
                changed[name] = value.lower()
            elif example is True and not value:
                changed[name] = True
            elif type(example) is int and kinds == [int]:
                changed[name] = parts[0]
            elif (
                isinstance(example, tuple)
                and value
                and kinds == [*map(type, example)] * (len(parts) if len(example) == 1 else 1)
            ):
                changed[name] = tuple(parts)
            else:
                raise KernelError(f'The knob "{word}" is written like {Knobs(**{name: example})}.')
        return Knobs(**changed)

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
