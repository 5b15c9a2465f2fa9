"""Fills in the header that goes with an exported object."""

from __future__ import annotations

from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np

from autotune import __version__, limits
from autotune.compiler.counts import END, FIELDS, LIMIT, SPARE
from autotune.compiler.cpu import Cpu
from autotune.compiler.schedule import Schedule
from autotune.interop.c import layout as c_layout
from autotune.interop.c.names import comment
from autotune.interop.c.signature import Signature
from autotune.interop.targets import architecture, needed_features
from autotune.levels.grouped import WINDOW


@cache
def _template() -> jinja2.Template:
    # This is C, not HTML: what escapes the user's text is the `comment` filter.
    environment = jinja2.Environment(
        trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["comment"] = comment
    return environment.from_string(files("autotune.interop.c").joinpath("header.h.jinja").read_text("utf-8"))


def header_text(signature: Signature, schedule: Schedule, cpu: Cpu) -> str:
    inputs = signature.inputs.values()
    return _template().render(
        signature=signature,
        name=signature.name,
        kernel=signature.problem.kernel,
        schedule=schedule,
        version=__version__,
        cpu=cpu,
        architecture=architecture(),
        features=needed_features(cpu),
        operands=[
            *(c_layout.describe_input(signature, operand) for operand in inputs),
            c_layout.describe_output(signature),
        ],
        sliced=next((i for i in inputs if i.format and "grouped" in i.format.kinds), None),
        window=WINDOW,
        appended=_appended(signature),
        most_entries=limits.MAX_ENTRIES,
    )


def _appended(signature: Signature) -> dict[str, Any] | None:
    """What the C code needs to size an output whose entries are appended."""
    output = signature.output
    if not (output.format and signature.regions):
        return None
    regions = [
        {
            "level": region.start,
            "limit": number * FIELDS + LIMIT,
            "spare": number * FIELDS + SPARE,
            "end": number * FIELDS + END,
            "most": min(limits.MAX_ENTRIES, np.iinfo(output.arrays[f"pos{region.start}"].buffer.dtype).max),
        }
        for number, region in enumerate(signature.regions)
    ]
    lengths = c_layout.lengths(output.format, output.shape)
    return {"regions": regions, "counts": FIELDS * len(regions), "lengths": lengths}
