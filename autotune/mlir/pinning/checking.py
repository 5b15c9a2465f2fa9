"""Asks mlir-opt which pins would be lost, or would keep the module from compiling."""

from __future__ import annotations

from collections.abc import Mapping

from autotune.language.formats import Format
from autotune.mlir.pinning.rewriting import pinning_edits
from autotune.mlir.pinning.sites import Site
from autotune.mlir.pinning.stand_in import stored_type
from autotune.mlir.reading.generic import inputs_and_outputs, strings
from autotune.mlir.reading.operations import parse_module
from autotune.mlir.tools import (
    FUSING_PASSES,
    SPARSIFIERS,
    WITHOUT_CONSTANTS,
    MlirError,
    Tool,
    compile_failure,
)
from autotune.ordering import Candidate

Pins = Mapping[Site, Candidate]
_MARK = "autotune.site"


def with_pins(text: str, pins: Pins) -> str:
    edits = [edit for site, candidate in pins.items() for edit in pinning_edits(site, candidate)]
    return next(iter(pins)).source.edited(edits) if pins else text


def fused(mlir_opt: Tool, text: str, *options: str) -> str:
    """The module after the rewrites with which the sparsifier starts."""
    return mlir_opt.run(text, f"--pass-pipeline=builtin.module({FUSING_PASSES})", *options).stdout


def lost_pins(mlir_opt: Tool, pins: Pins) -> list[Site]:
    """Those on an operation that MLIR replaces, or whose result it gives another format.

    That counts in the module as it came too: a pin that kept MLIR from fusing would change the stored zeros.
    """
    lost = _rewritten(mlir_opt, dict.fromkeys(pins))
    # An operation that is left as it was may be fused with another that had kept its pin.
    while more := _rewritten(mlir_opt, {site: pins[site] for site in pins if site not in lost}):
        lost += more
    return lost


def _rewritten(mlir_opt: Tool, pins: Mapping[Site, Candidate | None]) -> list[Site]:
    if not pins:
        return []
    marked = next(iter(pins)).source.edited(
        edit
        for site, candidate in pins.items()
        for edit in pinning_edits(site, candidate, f'{_MARK} = "{site.number}"')
    )
    before, after = _result_formats(marked), _result_formats(fused(mlir_opt, marked, WITHOUT_CONSTANTS))
    return [site for site in pins if (site.number, before[site.number]) not in after.items()]


def failing_pins(mlir_opt: Tool, text: str, pins: Pins) -> dict[Site, str]:
    """With what mlir-opt says of each. Raises MlirError if the module always fails without them too."""
    failures: dict[Site, str] = {}
    stock_failures = []
    for sparsifier in SPARSIFIERS:
        rest = {site: candidate for site, candidate in pins.items() if site not in failures}
        if rest and compile_failure(mlir_opt, with_pins(text, rest), sparsifier):
            if failure := compile_failure(mlir_opt, text, sparsifier):
                stock_failures.append(failure)
            else:
                failures |= _culprits(mlir_opt, text, rest, sparsifier)
    if len(stock_failures) == len(SPARSIFIERS):
        raise MlirError(f"even without them, {stock_failures[-1]}")
    return failures


def _culprits(mlir_opt: Tool, text: str, pins: Pins, sparsifier: str) -> dict[Site, str]:
    sound: dict[Site, Candidate] = {}
    failures = {}
    for site, candidate in pins.items():
        if failure := compile_failure(mlir_opt, with_pins(text, sound | {site: candidate}), sparsifier):
            failures[site] = failure
        else:
            sound[site] = candidate
    return failures


def _result_formats(text: str) -> dict[int, Format | None]:
    """Of the marked operations, by their sites' numbers."""
    formats = {}
    for operation in parse_module(text).walk():
        for number in strings(operation, _MARK):
            _, [(_, type)] = inputs_and_outputs(operation)
            formats[int(number)] = stored_type(type).format
    return formats
