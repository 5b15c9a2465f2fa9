"""What is to be pinned on each operation, and the module with the pins that MLIR will keep."""

from __future__ import annotations

import re
from collections.abc import Sequence

from autotune.errors import Error, ToolError, warn
from autotune.frozen import frozen
from autotune.mlir.pinning.checking import failing_pins, lost_pins, with_pins
from autotune.mlir.pinning.rewriting import pinning_edits
from autotune.mlir.pinning.sites import Site
from autotune.mlir.tools import find_mlir_opt
from autotune.ordering import Candidate

_LOST = (
    "MLIR fuses or rewrites it before it orders the loops, so a pin would not survive; "
    "--fuse pins what MLIR makes of it"
)
_UNCHECKED = "MLIR may merge it with a conversion beside it, so only a pin that mlir-opt has checked is safe"


@frozen
class Decision:
    site: Site
    old: Candidate | None = None
    """What MLIR would do with the module as it came. None if it gives up, or if that is not known."""
    new: Candidate | None = None
    """None if the operation is left as it is."""
    gain: float | None = None
    """The old order's time over the new one's."""
    measured: bool = False
    notes: tuple[str, ...] = ()

    @property
    def writes(self) -> bool:
        return self.new is not None and not (self.site.named and self.new == self.old)

    def left(self, reason: str) -> Decision:
        return Decision(self.site, self.old, notes=(f"left as it is: {reason}",))


def without_choice(site: Site) -> Decision | None:
    """For an operation that is pinned already, cannot be pinned, or has only one order."""
    try:
        if site.pinned:
            return Decision(site, Candidate(site.stand_in.loops), notes=("pinned already",))
        pinning_edits(site, site.candidates[0])
    except Error as error:
        reason = "it is pinned already" if site.pinned else re.sub(r"^line \d+: ", "", str(error))
        return Decision(site).left(reason.rstrip("."))
    if len(site.candidates) > 1:
        return None
    only = site.candidates[0]
    return Decision(site, site.default, only, 1.0 if only == site.default else None, notes=site.remarks)


def pinned_module(text: str, decisions: Sequence[Decision]) -> tuple[str, list[Decision]]:
    """The module, and the decisions less those that mlir-opt would drop or fail on."""
    kept = {decision.site: decision for decision in decisions}

    def pins() -> dict[Site, Candidate]:
        return {site: decision.new for site, decision in kept.items() if decision.new and decision.writes}

    try:
        # An operation that keeps its order is asked about too, since what MLIR makes of it may not.
        if chosen := {site: decision.new for site, decision in kept.items() if decision.new}:
            mlir_opt = find_mlir_opt()
            for site in lost_pins(mlir_opt, chosen):
                kept[site] = Decision(site).left(_LOST)
            for site, failure in failing_pins(mlir_opt, text, pins()).items() if pins() else ():
                kept[site] = kept[site].left(f"in the order {kept[site].new}, {failure}")
    except ToolError as error:
        warn(f"It is not checked that the pins survive and compile: {str(error).rstrip('.')}.")
        for site, candidate in pins().items():
            if candidate.convert or site.is_converted:
                kept[site] = kept[site].left(_UNCHECKED)
    return with_pins(text, pins()), list(kept.values())
