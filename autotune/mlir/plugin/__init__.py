"""Writes the static rule as the source of an MLIR pass plug-in."""

from __future__ import annotations

from pathlib import Path

import jinja2

from autotune import __version__
from autotune.mlir.tools import FUSING_PASSES
from autotune.planning.cost.terms import Weights
from autotune.planning.rule import terms

PASS_NAME = "autotune-order-loops"
_HERE = Path(__file__).parent
_CONSTANTS = (
    ("kUnknownExtent", terms.UNKNOWN_EXTENT, "assumed for a dynamic extent"),
    ("kRowEntries", terms.ROW_ENTRIES, "assumed for a row of a sparse operand"),
    ("kWindowFill", terms.WINDOW_FILL, "the share of a sparse window that is assumed to hold entries"),
    ("kMostUnrolled", terms.MOST_UNROLLED, "operations, up to which LLVM writes dense loops out in full"),
    ("kClearGain", terms.CLEAR_GAIN, "how many times as fast as the default an order must be"),
    ("kMostAddedRisk", terms.MOST_ADDED_RISK, "how many times the default's risk it may have"),
    ("kPageBytes", terms.PAGE_BYTES, "addresses this far apart share a cache set"),
    ("kMostOrders", 2000, "that are priced for one operation"),
)


def plugin_files(weights: Weights) -> dict[str, str]:
    """The text of each file, by its name."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    source = environment.get_template("autotune_plugin.cpp.jinja").render(
        version=__version__,
        pass_name=PASS_NAME,
        fusing_passes=FUSING_PASSES,
        constants=_CONSTANTS,
        terms=terms.PORTABLE_TERMS,
        risk=terms.RISK,
        weights={term: float(weight) for term, weight in weights.items()},
    )
    return {"autotune_plugin.cpp": source, "CMakeLists.txt": (_HERE / "CMakeLists.txt").read_text()}
